// How a kernel goes through a chain's elements. It stays at one place on the kept axes, where small
// operands and reductions have one value, and walks along the others.
#pragma once

#include <array>
#include <bitset>

#include "engines/chain.hpp"

namespace sailfin::impl {

struct ChainAxis {
  int64_t extent = 1;
  std::array<int64_t, Chain::most_operands> steps{};  ///< For each operand, in elements.
};

using InstructionSet = std::bitset<Chain::most_instructions + 4>;
using OperandSet = std::bitset<Chain::most_operands>;

/// Those that depend on constants and these operands alone.
InstructionSet steady_instructions(const Chain& chain, const OperandSet& steady_operands);

struct ChainAxes {
  explicit ChainAxes(const Chain& chain);

  /// The axis that is innermost in the leading operand's memory.
  [[nodiscard]] const ChainAxis& inner() const { return inner_is_kept ? kept[0] : walked[0]; }
  [[nodiscard]] int64_t kept_count() const;
  [[nodiscard]] int64_t walked_count() const;

  /// Innermost first, and merged where every operand allows. Neither is empty.
  std::vector<ChainAxis> kept;
  std::vector<ChainAxis> walked;
  bool inner_is_kept = false;
  std::size_t leader = 0;  ///< The operand whose layout decides.
  OperandSet steady;       ///< Those that are read, and do not change along the walk.
  /// If above 1, the inner axis is kept, and the grouped operands take one step along it for so
  /// many elements. Otherwise any groups have an axis of their own.
  int64_t group = 1;
  OperandSet grouped;
};

}  // namespace sailfin::impl
