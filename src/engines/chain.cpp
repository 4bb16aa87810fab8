#include "engines/chain.hpp"

#include <algorithm>

namespace sailfin::impl {

int64_t Chain::elements() const { return Tensor{.extents = extents}.elements(); }

const Tensor* Chain::reduced() const {
  if (moments) return &operands[moments->first_operand];
  return reductions.empty() ? nullptr : &operands[reductions.front().operand];
}

double Chain::divisor() const {
  if (reducer != Reducer::mean) return 1;
  return static_cast<double>(elements()) / static_cast<double>(reduced()->elements());
}

bool Chain::is_read(std::size_t operand) const {
  return std::ranges::any_of(instructions, [&](const Instruction& each) {
    return each.math == Math::read && each.slot == operand;
  });
}

bool Chain::is_visited(std::size_t operand) const {
  return is_read(operand) || std::ranges::count(stores, operand, &Sink::operand) > 0;
}

std::optional<Chain::Grouping> Chain::grouping(const Dims& operand_extents) const {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (operand_extents[axis] > 1 && operand_extents[axis] != extents[axis])
      return Grouping{axis, extents[axis] / operand_extents[axis]};
  }
  return std::nullopt;
}

std::optional<Chain::Grouping> Chain::grouping() const {
  for (const Tensor& operand : operands) {
    if (const auto found = grouping(operand.extents)) return found;
  }
  return rows ? grouping(*rows) : std::nullopt;
}

}  // namespace sailfin::impl
