#include "ops/softmax.hpp"

#include <array>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_SOFTMAX_AXIS, "axis", ValueForm::integer},
    {SAILFIN_SOFTMAX_LOG, "log", ValueForm::flag},
});

// In the order of Softmax::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_SOFTMAX_X, "x", input, image},
    {SAILFIN_SOFTMAX_Y, "y", output, image, SAILFIN_SOFTMAX_X},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_SOFTMAX_DY, "dy", input, image},
    {SAILFIN_SOFTMAX_DX, "dx", output, image, SAILFIN_SOFTMAX_DY},
    {SAILFIN_SOFTMAX_Y, "y", input, image},
});

}  // namespace

constexpr OperationSpec softmax_forward_spec{SAILFIN_SOFTMAX_FORWARD, "softmax_forward",
                                             forward_ports, attribute_table, check_as<Softmax>};
constexpr OperationSpec softmax_backward_spec{SAILFIN_SOFTMAX_BACKWARD, "softmax_backward",
                                              backward_ports, attribute_table, check_as<Softmax>};

Softmax::Softmax(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      backward{&spec() == &softmax_backward_spec},
      is_log{attributes().flag(SAILFIN_SOFTMAX_LOG)} {
  expect_floating();
  const Tensor& data = tensor(backward ? saved_y : in);
  const auto rank = static_cast<int64_t>(data.rank());
  if (rank == 0) reject("{} has no axes", backward ? "y" : "x");
  const int64_t given = attributes().integer(SAILFIN_SOFTMAX_AXIS).value_or(rank - 1);
  if (given < 0 || given >= rank) reject("axis is {}; expected 0 to {}", given, rank - 1);
  axis = static_cast<std::size_t>(given);
  for (const Port port : {in, out}) expect(port, data.type, data.extents, data);
}

void Softmax::decompose(Lowering& lowering) const {
  using enum Function;
  Dims extents = tensor(in).extents;
  extents[axis] = 1;
  const auto per_row = [&] {
    return lowering.temporary(compute_type(), extents, tensor(in).strides_like(extents));
  };
  const auto total = [&](Reducer reducer, std::size_t terms) {
    const std::size_t result = per_row();
    lowering.reduce(result, reducer, terms);
    return result;
  };
  const std::size_t result = lowering.port(out);
  if (backward) {
    const std::size_t dy = lowering.port(in);
    const std::size_t y = lowering.port(saved_y);
    const std::size_t sum = total(Reducer::sum, is_log ? dy : lowering.apply(multiply, {dy, y}));
    if (!is_log)
      return lowering.assign(result, {multiply}, {lowering.apply(subtract, {dy, sum}), y});
    return lowering.assign(result, {subtract},
                           {dy, lowering.apply(multiply, {lowering.apply(exp, {y}), sum})});
  }
  const std::size_t x = lowering.port(in);
  const std::size_t shifted = lowering.apply(subtract, {x, total(Reducer::max, x)});
  const std::size_t powers = lowering.apply(exp, {shifted});
  const std::size_t sum = total(Reducer::sum, powers);
  if (is_log) return lowering.assign(result, {subtract}, {shifted, lowering.apply(log, {sum})});
  const std::size_t reciprocal = per_row();
  lowering.assign(reciprocal, {divide}, {1.0, sum});
  lowering.assign(result, {multiply}, {powers, reciprocal});
}

}  // namespace sailfin::impl
