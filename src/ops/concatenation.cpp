#include "ops/concatenation.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace sailfin::impl {
namespace {

constexpr auto concatenation_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_CONCATENATION_AXIS, "axis", ValueForm::integer},
});
constexpr auto slice_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_SLICE_AXIS, "axis", ValueForm::integer},
    {SAILFIN_SLICE_START, "start", ValueForm::integer},
    {SAILFIN_SLICE_COUNT, "count", ValueForm::integer},
});

constexpr std::array<PortSpec, Concatenation::whole + 1> concatenation_ports{{
    {SAILFIN_CONCATENATION_PART, "part0", PortUse::input},
    {SAILFIN_CONCATENATION_PART + 1, "part1", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 2, "part2", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 3, "part3", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 4, "part4", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 5, "part5", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 6, "part6", PortUse::optional_input},
    {SAILFIN_CONCATENATION_PART + 7, "part7", PortUse::optional_input},
    {SAILFIN_CONCATENATION_Y, "y", PortUse::output},
}};
constexpr auto slice_ports = std::to_array<PortSpec>({
    {SAILFIN_SLICE_X, "x", PortUse::input},
    {SAILFIN_SLICE_Y, "y", PortUse::output},
});

std::size_t read_axis(const Operation& operation, sailfin_attribute id) {
  const int64_t axis = operation.attributes().integer(id).value_or(1);
  if (axis < 0 || std::cmp_greater_equal(axis, operation.tensor(0).rank())) {
    reject("axis is {}, but {} has {} axes, counted from 0", axis, operation.spec().ports[0].name,
           operation.tensor(0).rank());
  }
  return static_cast<std::size_t>(axis);
}

template <class Checked>
std::shared_ptr<const Operation> check(Operation&& unchecked) {
  return std::make_shared<Checked>(std::move(unchecked));
}

}  // namespace

constexpr OperationSpec concatenation_spec{SAILFIN_CONCATENATION, "concatenation",
                                           concatenation_ports, concatenation_table,
                                           check<Concatenation>};
constexpr OperationSpec slice_spec{SAILFIN_SLICE, "slice", slice_ports, slice_table, check<Slice>};

Concatenation::Concatenation(Operation&& unchecked)
    : Operation{std::move(unchecked)}, axis{read_axis(*this, SAILFIN_CONCATENATION_AXIS)} {
  expect_floating();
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

Slice::Slice(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      axis{read_axis(*this, SAILFIN_SLICE_AXIS)},
      start{attributes().integer(SAILFIN_SLICE_START).value_or(0)} {
  expect_floating();
  Dims extents = tensor(whole).extents;
  const int64_t rest = extents[axis] - std::clamp<int64_t>(start, 0, extents[axis]);
  const int64_t count = attributes().integer(SAILFIN_SLICE_COUNT).value_or(rest);
  if (start < 0 || count < 0 || count > extents[axis] - start) {
    reject("start is {} and count is {}, but axis {} has extent {}", start, count, axis,
           extents[axis]);
  }
  extents[axis] = count;
  expect(part, tensor(whole).type, extents, tensor(whole));
}

}  // namespace sailfin::impl
