// One loop for all that a common f32 chain does to each element. An interpreter still works out the
// values that are steady or level.
#pragma once

#include <memory>

#include "engines/cpu/chain/interpreter.hpp"

namespace sailfin::impl::cpu {

struct FusedTile {
  static constexpr std::size_t most_leaves = 7;
  using Sums = std::array<double*, Chain::most_reductions>;

  std::array<Rows, most_leaves> leaves;
  Rows result;
  Sums sums;
  TileShape shape;
};

struct FusedLoop {
  using Sinks = InlineVector<std::size_t, Chain::most_reductions>;

  /// How the kernel's tiles lie.
  struct Tiles {
    OperandSet steady;  ///< As for an Interpreter, as is the next.
    OperandSet level;
    const ChainAxis& columns;
    bool sums_along_rows;
  };

  /// Null unless the chain has one of the forms in fused_forms.hpp.
  static std::shared_ptr<const FusedLoop> of(const Chain& chain, const Tiles& tiles);

  /// After `run` has computed the rest. A tile's sums are in f32, and are added to these.
  void finish(const Interpreter::Run& run, const Patches& patches, TileShape shape,
              const FusedTile::Sums& sums) const;

  Chain rest;  ///< What is left to the interpreter.
  /// For each leaf, its instruction; or the operand, if the loop reads that where it lies.
  std::array<std::optional<std::size_t>, FusedTile::most_leaves> instructions{};
  std::array<std::optional<std::size_t>, FusedTile::most_leaves> operands{};
  std::optional<std::size_t> result{};
  Sinks sinks{};  ///< For each of the form's sums, which of the chain's it is.
  void (*loop)(const FusedTile&) = nullptr;
};

}  // namespace sailfin::impl::cpu
