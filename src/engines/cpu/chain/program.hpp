// A chain as the steps that an interpreter takes on each tile.
#pragma once

#include "engines/chain_axes.hpp"
#include "engines/cpu/chain/fused.hpp"

namespace sailfin::impl::cpu {

/// What is known of the operands in a kernel's tiles.
struct TileLayout {
  OperandSet steady{};  ///< The same in every row,
  OperandSet level{};   ///< in every column,
  OperandSet fixed{};   ///< and in every tile of a walk.
  OperandSet packed{};  ///< Their columns are neighbours.
  bool sums_along_rows = false;
};

/// A value is worked out only as often as it changes. One that changes by row alone lies along a
/// single row, so that a vector holds it for several.
struct Variation {
  bool by_row = false;
  bool by_column = false;
  bool by_tile = false;

  bool operator==(const Variation&) const = default;
};

struct Step {
  enum class Kind : std::uint8_t {
    constant,
    read,
    result,
    formula,
    fused,
    vectors,  ///< Repeats each row's value over a vector,
    repeat,   ///< or over the row.
    reduce,
    write,
  };
  /// Where its values lie.
  enum class Place : std::uint8_t { buffer, operand_if_whole_vectors, operand };

  /// Whether it is large, and lasts for one tile.
  [[nodiscard]] bool fills_tile() const { return varies == Variation{true, true, true}; }
  [[nodiscard]] bool has_buffer() const {
    return place != Place::operand && kind != Kind::result && kind != Kind::reduce &&
           kind != Kind::write;
  }

  Kind kind;
  Variation varies{};
  Place place = Place::buffer;
  std::uint8_t argument_count = 0;
  std::array<std::uint8_t, FusedLoop::most_leaves> arguments{};  ///< Earlier steps.
  std::array<std::uint8_t, 2> sums{};                            ///< Of the chain's.
  std::uint8_t operand = 0;
  std::uint8_t loop = UINT8_MAX;  ///< Among the fused ones.
  DType type = DType::f32;        ///< The operand's.
  double constant = 0;
  ValueLoop value = nullptr;
  SumLoop sum = nullptr;
};

struct Program {
  Program(const Chain& chain, const TileLayout& layout);

  /// Otherwise tiles of any size use only the tensors' own memory.
  [[nodiscard]] bool has_large_buffers() const;

  DType compute;
  std::vector<Step> steps;
  DType accumulator = DType::f64;  ///< The narrowest.
  bool may_transpose = false;
};

}  // namespace sailfin::impl::cpu
