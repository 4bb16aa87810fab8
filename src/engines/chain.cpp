#include "engines/chain.hpp"

#include <algorithm>
#include <array>

namespace sailfin::impl {

std::string_view math_name(Math math) {
  constexpr auto names = std::to_array<std::string_view>({"read",
                                                          "constant",
                                                          "result",
                                                          "round",
                                                          "add",
                                                          "subtract",
                                                          "multiply",
                                                          "multiply_and_add",
                                                          "inverse_root",
                                                          "relu",
                                                          "clip",
                                                          "leaky_relu",
                                                          "sigmoid",
                                                          "tanh",
                                                          "silu",
                                                          "gelu",
                                                          "gelu_tanh",
                                                          "hard_swish",
                                                          "relu_gradient",
                                                          "clip_gradient",
                                                          "leaky_relu_gradient",
                                                          "sigmoid_gradient",
                                                          "tanh_gradient",
                                                          "silu_gradient",
                                                          "gelu_gradient",
                                                          "gelu_tanh_gradient",
                                                          "hard_swish_gradient"});
  return names.at(static_cast<std::size_t>(math));
}

int64_t Chain::elements() const { return Tensor{.extents = extents}.elements(); }

const Tensor* Chain::reduced() const {
  if (moments) return &operands[moments->first_operand];
  return sums.empty() ? nullptr : &operands[sums.front().operand];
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
