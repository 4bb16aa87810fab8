#include "ops/concatenation.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto concatenation_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_CONCATENATION_AXIS, "axis", ValueForm::integer},
});
constexpr auto slice_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_SLICE_AXIS, "axis", ValueForm::integer},
    {SAILFIN_SLICE_START, "start", ValueForm::integer},
    {SAILFIN_SLICE_COUNT, "count", ValueForm::integer},
    {SAILFIN_SLICE_STEP, "step", ValueForm::integer},
});

constexpr std::array<PortSpec, Concatenation::whole + 1> concatenation_ports{{
    {SAILFIN_CONCATENATION_PART, "part0", input, image},
    {SAILFIN_CONCATENATION_PART + 1, "part1", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 2, "part2", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 3, "part3", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 4, "part4", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 5, "part5", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 6, "part6", optional_input, image},
    {SAILFIN_CONCATENATION_PART + 7, "part7", optional_input, image},
    {SAILFIN_CONCATENATION_Y, "y", output, image},
}};
constexpr auto slice_ports = std::to_array<PortSpec>({
    {SAILFIN_SLICE_X, "x", input, image},
    {SAILFIN_SLICE_Y, "y", output, image},
});

std::size_t read_axis(const Operation& operation, sailfin_attribute id) {
  const int64_t axis = operation.attributes().integer(id).value_or(1);
  if (axis < 0 || std::cmp_greater_equal(axis, operation.tensor(0).rank())) {
    reject("axis is {}, but {} has {} axes, counted from 0", axis, operation.spec().ports[0].name,
           operation.tensor(0).rank());
  }
  return static_cast<std::size_t>(axis);
}

}  // namespace

constexpr OperationSpec concatenation_spec{SAILFIN_CONCATENATION, "concatenation",
                                           concatenation_ports, concatenation_table,
                                           check_as<Concatenation>};
constexpr OperationSpec slice_spec{SAILFIN_SLICE, "slice", slice_ports, slice_table,
                                   check_as<Slice>};

Concatenation::Concatenation(Operation&& unchecked)
    : Operation{std::move(unchecked)}, axis{read_axis(*this, SAILFIN_CONCATENATION_AXIS)} {
  check_floating_or_8_bit(*this, 0);
  Dims extents = tensor(0).extents;
  int64_t total = 0;
  std::size_t largest = 0;
  for (std::size_t port = 0; port < whole; ++port) {
    if (!has(port)) continue;
    if (port != parts) reject("part{} is set, but part{} is not", port, parts);
    ++parts;
    if (tensor(port).rank() == extents.size()) extents[axis] = tensor(port).extents[axis];
    expect(port, tensor(0).type, extents, tensor(0));
    total = checked_add(total, extents[axis], "the result's extent");
    if (extents[axis] > tensor(largest).extents[axis]) largest = port;
  }
  extents[axis] = total;
  expect(whole, tensor(0).type, extents, tensor(largest));
}

Value Concatenation::place_of(std::size_t part, Lowering& lowering) const {
  int64_t start = 0;
  for (std::size_t i = 0; i < part; ++i) start += tensor(i).extents[axis];
  return lowering[lowering.port(whole)].part(axis, start, tensor(part).extents[axis]);
}

void Concatenation::place_parts(Lowering& lowering) const {
  for (std::size_t i = 0; i < parts; ++i) {
    Value place = place_of(i, lowering);
    const Tensor nested{.extents = tensor(i).extents,
                        .strides = place.tensor.strides_like(tensor(i).extents)};
    if (lowering.is_movable(lowering.port(i)) && tensor(i).has_layout_of(nested))
      lowering.take_view(lowering.port(i), std::move(place));
  }
}

void Concatenation::decompose(Lowering& lowering) const {
  for (std::size_t i = 0; i < parts; ++i) {
    Value place = place_of(i, lowering);
    const Value& part = lowering[lowering.port(i)];
    if (part.storage != place.storage || part.offset != place.offset)
      lowering.copy(lowering.keep(std::move(place)), lowering.port(i));
  }
}

Slice::Slice(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      axis{read_axis(*this, SAILFIN_SLICE_AXIS)},
      start{attributes().integer(SAILFIN_SLICE_START).value_or(0)},
      step{attributes().integer(SAILFIN_SLICE_STEP).value_or(1)} {
  check_floating_or_8_bit(*this, 0);
  if (step == 0) reject("step is 0");
  Dims extents = tensor(whole).extents;
  const int64_t last = step > 0 ? extents[axis] - 1 : 0;
  const int64_t most = start >= 0 && start < extents[axis] ? (last - start) / step + 1 : 0;
  const int64_t count = attributes().integer(SAILFIN_SLICE_COUNT).value_or(most);
  if (start < 0 || start > extents[axis] || count < 0 || count > most) {
    reject("start is {} and count is {}{}, but axis {} has extent {}", start, count,
           step == 1 ? "" : text(" in steps of {}", step), axis, extents[axis]);
  }
  extents[axis] = count;
  expect(part, tensor(whole).type, extents, tensor(whole));
}

void Slice::decompose(Lowering& lowering) const {
  const int64_t count = tensor(part).extents[axis];
  lowering.take_view(lowering.port(part),
                     lowering[lowering.port(whole)].part(axis, start, count, step));
}

}  // namespace sailfin::impl
