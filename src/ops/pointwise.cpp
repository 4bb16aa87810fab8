#include "ops/pointwise.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

template <class... Arguments>
constexpr auto table_of(const Arguments&... numbers) {
  return std::to_array<AttributeSpec>(
      {{SAILFIN_OPERATION_NAME, "name", ValueForm::text},
       {SAILFIN_POINTWISE_FUNCTION, "function", ValueForm::choice, function_names},
       {numbers.number, numbers.name, ValueForm::real}...});
}

// Backward lacks the last three.
constexpr auto attribute_table = [] {
  using namespace function_arguments;
  return table_of(low, high, slope, alpha, beta, threshold, scale, shift, x, other, third);
}();

constexpr PortSpec operand(sailfin_attribute id, std::string_view name) {
  return {.id = id, .name = name, .use = optional_input, .role = image, .may_be_on_host = true};
}

// In the order of Pointwise::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    operand(SAILFIN_POINTWISE_X, "x"),
    operand(SAILFIN_POINTWISE_OTHER, "other"),
    operand(SAILFIN_POINTWISE_THIRD, "third"),
    {SAILFIN_POINTWISE_Y, "y", output, image, SAILFIN_POINTWISE_X},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_POINTWISE_DY, "dy", input, image},
    {SAILFIN_POINTWISE_AT, "at", input, image},
    {SAILFIN_POINTWISE_THIRD, "third", absent, image},
    {SAILFIN_POINTWISE_DX, "dx", output, image, SAILFIN_POINTWISE_DY},
});

DType real_type(const Tensor& tensor) {
  return is_floating(tensor.type) ? tensor.type : DType::f32;
}

/// How much its strides say about a result's layout.
std::pair<std::size_t, int64_t> weight_of(const Tensor& tensor) {
  const Reach reach = tensor.reach();
  return {tensor.rank(), std::min(tensor.elements(), reach.end - reach.begin)};
}

}  // namespace

constexpr OperationSpec pointwise_forward_spec{SAILFIN_POINTWISE_FORWARD, "pointwise_forward",
                                               forward_ports, attribute_table, check_as<Pointwise>};
constexpr OperationSpec pointwise_backward_spec{
    SAILFIN_POINTWISE_BACKWARD, "pointwise_backward", backward_ports,
    std::span{attribute_table}.first(attribute_table.size() - 3), check_as<Pointwise>};

Pointwise::Pointwise(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      formula{attributes().choice<Function>(SAILFIN_POINTWISE_FUNCTION),
              &spec() == &pointwise_backward_spec} {
  if (!attributes().has(SAILFIN_POINTWISE_FUNCTION)) reject("function is not set");
  if (formula.is_gradient) expect_floating();
  for (std::size_t port = first; port <= result; ++port) {
    if (has(port) && (port == result || tensor(port).type != DType::i32))
      check_floating_or_8_bit(*this, port);
  }
  read_terms();
  complete_result();
}

void Pointwise::read_terms() {
  const FunctionTraits function = traits(formula.function);
  if (formula.is_gradient) {
    if (gradient_point(formula.function).empty())
      reject("{} is not an activation: its gradient is made of other functions", function.name);
    terms = {std::size_t{first}, std::size_t{second}};
  }
  for (const AttributeSpec& each : spec().attributes) {
    if (each.form == ValueForm::real &&
        std::ranges::count(function.arguments(), each.id, &FunctionArgument::number) == 0)
      forbid({each.id}, function.name);
  }
  for (const FunctionArgument& argument :
       function.arguments().subspan(formula.is_gradient ? 1 : 0)) {
    const bool is_tensor = !argument.usual && has(terms.size());
    if (is_tensor && attributes().has(argument.number))
      reject("{} is given both as a tensor and as a number", argument.name);
    if (!is_tensor && !argument.usual && !attributes().has(argument.number))
      reject("{} takes {}, which is not set", function.name, argument.name);
    terms.push_back(is_tensor ? Term{terms.size()} : Term{number(argument)});
  }
  for (std::size_t port = first; port < result; ++port) {
    if (has(port) && std::ranges::count(terms, port, &Term::value) == 0)
      reject("{} takes no {}", function.name, spec().ports[port].name);
  }
  const double low = number(function_arguments::low);
  const double high = number(function_arguments::high);
  if (low > high) reject("low is {} and high is {}; low must not be above high", low, high);
}

double Pointwise::number(const FunctionArgument& argument) const {
  const double value = attributes().real(argument.number).value_or(argument.usual.value_or(0));
  if (std::isnan(value) || (std::isinf(value) && !argument.may_be_infinite))
    reject("{} is {}; expected a {}number", argument.name, value,
           argument.may_be_infinite ? "" : "finite ");
  return value;
}

void Pointwise::complete_result() {
  std::optional<DType> type;
  std::optional<std::size_t> largest;
  Tensor all;
  for (std::size_t port = first; port < result; ++port) {
    if (!has(port)) continue;
    const Tensor& given = tensor(port);
    if (given.on_host && given.elements() != 1)
      reject("{} is on the host, so it must have one element", spec().ports[port].name);
    const std::optional<Dims> extents = common_extents(all, given);
    if (!extents) {
      reject("{} has extents {} and {} has {}, which do not broadcast",
             port == second ? spec().ports[first].name : "the rest", list_text(all.extents),
             spec().ports[port].name, list_text(given.extents));
    }
    all.extents = all.strides = *extents;
    if (!largest || weight_of(given) > weight_of(tensor(*largest))) largest = port;
    // Like a number, a scalar or a condition does not widen the result.
    if (!given.on_host && (port != first || formula.function != Function::where))
      type = common_type(type.value_or(real_type(given)), real_type(given));
  }
  if (!largest) reject("none of its operands is a tensor");
  expect_extents(result, type.value_or(real_type(tensor(*largest))), all.extents, tensor(*largest));
}

void Pointwise::decompose(Lowering& lowering) const {
  Terms values = terms;
  for (Term& term : values) {
    if (term.value != no_value) term.value = lowering.port(term.value);
  }
  // A square is the commonest power, and many times cheaper as a product.
  if (formula.function == Function::pow && values[1].value == no_value && values[1].constant == 2)
    return lowering.assign(lowering.port(result), {Function::multiply}, {values[0], values[0]});
  lowering.assign(lowering.port(result), formula, values);
}

}  // namespace sailfin::impl
