#include "ops/pointwise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace sailfin::impl {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_POINTWISE_FUNCTION, "function", ValueForm::choice, detail::function_names},
    {SAILFIN_POINTWISE_LOW, "low", ValueForm::real},
    {SAILFIN_POINTWISE_HIGH, "high", ValueForm::real},
    {SAILFIN_POINTWISE_SLOPE, "slope", ValueForm::real},
});

// In the order of Pointwise::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_POINTWISE_X, "x", PortUse::input},
    {SAILFIN_POINTWISE_OTHER, "other", PortUse::optional_input},
    {SAILFIN_POINTWISE_Y, "y", PortUse::output, SAILFIN_POINTWISE_X},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_POINTWISE_DY, "dy", PortUse::input},
    {SAILFIN_POINTWISE_AT, "at", PortUse::input},
    {SAILFIN_POINTWISE_DX, "dx", PortUse::output, SAILFIN_POINTWISE_DY},
});
constexpr auto sum_ports = std::to_array<PortSpec>({
    {SAILFIN_SUM_X, "x", PortUse::input},
    {SAILFIN_SUM_Y, "y", PortUse::output},
});

/// Nothing if they do not broadcast.
std::optional<Dims> common_extents(const Tensor& a, const Tensor& b) {
  const std::size_t rank = std::max(a.rank(), b.rank());
  Dims extents = broadcast(a, rank).extents;
  const Dims others = broadcast(b, rank).extents;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 1) extents[axis] = others[axis];
    if (others[axis] != 1 && others[axis] != extents[axis]) return std::nullopt;
  }
  return extents;
}

/// How much its strides say about a result's layout.
int64_t stored_elements(const Tensor& tensor) {
  const Reach reach = tensor.reach();
  return std::min(tensor.elements(), reach.end - reach.begin);
}

template <class Checked>
std::shared_ptr<const Operation> check(Operation&& unchecked) {
  return std::make_shared<Checked>(std::move(unchecked));
}

}  // namespace

constexpr OperationSpec pointwise_forward_spec{SAILFIN_POINTWISE_FORWARD, "pointwise_forward",
                                               forward_ports, attribute_table, check<Pointwise>};
constexpr OperationSpec pointwise_backward_spec{SAILFIN_POINTWISE_BACKWARD, "pointwise_backward",
                                                backward_ports, attribute_table, check<Pointwise>};
constexpr OperationSpec sum_spec{SAILFIN_SUM, "sum", sum_ports, std::span{attribute_table}.first(1),
                                 check<Summation>};

DType compute_type(const Operation& operation) {
  const auto is_f64 = [](const auto& tensor) { return tensor && tensor->type == DType::f64; };
  return std::ranges::any_of(operation.ports(), is_f64) ? DType::f64 : DType::f32;
}

Tensor broadcast(Tensor tensor, std::size_t rank) {
  Dims extents;
  Dims strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool exists = axis + tensor.rank() >= rank;
    extents.push_back(exists ? tensor.extents[axis + tensor.rank() - rank] : 1);
    strides.push_back(extents.back() == 1 ? 0 : tensor.strides[axis + tensor.rank() - rank]);
  }
  tensor.extents = extents;
  tensor.strides = strides;
  return tensor;
}

Pointwise::Pointwise(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      function{attributes().choice<Function>(SAILFIN_POINTWISE_FUNCTION)},
      backward{&spec() == &pointwise_backward_spec},
      low{attributes().real(SAILFIN_POINTWISE_LOW).value_or(-infinity)},
      high{attributes().real(SAILFIN_POINTWISE_HIGH).value_or(infinity)},
      slope{attributes().real(SAILFIN_POINTWISE_SLOPE).value_or(0.01)} {
  check_options();
  expect_floating();
  complete_result();
}

void Pointwise::check_options() const {
  if (!attributes().has(SAILFIN_POINTWISE_FUNCTION)) reject("function is not set");
  const std::string_view label = detail::function_names.at(static_cast<std::size_t>(function));
  if (function != Function::clip) forbid({SAILFIN_POINTWISE_LOW, SAILFIN_POINTWISE_HIGH}, label);
  if (function != Function::leaky_relu) forbid({SAILFIN_POINTWISE_SLOPE}, label);
  if (!(low <= high)) reject("low is {} and high is {}; low must not be above high", low, high);
  if (!std::isfinite(slope)) reject("slope is {}; expected a finite number", slope);
  if (backward && function < Function::relu) {
    reject("{} is not an activation: its gradient is made of multiply, cast and sum", label);
  }
  if (!backward && has(second) != (function <= Function::multiply)) {
    reject("{} takes {}", label, has(second) ? "no other" : "other, which is not set");
  }
}

void Pointwise::complete_result() {
  const Tensor& a = tensor(first);
  const Tensor& b = has(second) ? tensor(second) : a;
  const std::optional<Dims> extents = common_extents(a, b);
  if (!extents) {
    reject("{} has extents {} and {} has {}, which do not broadcast", spec().ports[first].name,
           list_text(a.extents), spec().ports[second].name, list_text(b.extents));
  }
  const bool follows_b =
      std::pair{b.rank(), stored_elements(b)} > std::pair{a.rank(), stored_elements(a)};
  expect_extents(result, a.type == b.type ? a.type : std::max({a.type, b.type, DType::f32}),
                 *extents, follows_b ? b : a);
}

Summation::Summation(Operation&& unchecked) : Operation{std::move(unchecked)} {
  if (tensor(out).inferred) reject("y needs a type and extents");
  expect_floating();
  if (common_extents(tensor(in), tensor(out)) != tensor(in).extents) {
    reject("y has extents {}, which do not broadcast to x's {}", list_text(tensor(out).extents),
           list_text(tensor(in).extents));
  }
}

}  // namespace sailfin::impl
