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

}  // namespace sailfin::impl
