// The operators that work on each element by itself.
#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// A constant of one element needs no tensor, unless it is NaN, which the library takes for an
/// error.
TensorOrNumber term(Builder& builder, std::size_t i, const Dims& shape) {
  if (const double number = builder.number(i).value_or(NAN); !std::isnan(number)) return number;
  return operand(builder, i, shape);
}

// ---- Operators that are more than one function ----

/// Sets the output to a formula of the one input, and rounds only at the end.
template <Tensor (*Formula)(Graph&, const Node&, const Tensor&)>
void composed(Builder& builder, const Node& node) {
  builder.set_output(0, Formula(builder.graph, node, builder.wide_input(0)), builder.shape(0));
}

Tensor neg(Graph& graph, const Node& /*node*/, const Tensor& x) { return multiply(graph, x, -1); }

Tensor reciprocal(Graph& graph, const Node& /*node*/, const Tensor& x) {
  return divide(graph, 1, x);
}

Tensor logical_not(Graph& graph, const Node& /*node*/, const Tensor& x) {
  return subtract(graph, 1, x);
}

Tensor is_nan(Graph& graph, const Node& /*node*/, const Tensor& x) {
  return pointwise(graph, {Function::not_equal}, {x, x});
}

Tensor is_infinite(Graph& graph, const Node& node, const Tensor& x) {
  const auto is = [&](double value, std::string_view wanted) {
    return multiply(graph, pointwise(graph, {Function::equal}, {x, value}),
                    node.flag(wanted) ? 1 : 0);
  };
  return add(graph, is(HUGE_VAL, "detect_positive"), is(-HUGE_VAL, "detect_negative"));
}

/// NaN gets through.
Tensor signum(Graph& graph, const Node& /*node*/, const Tensor& x) {
  const Tensor rest =
      pointwise(graph, {Function::where}, {pointwise(graph, {Function::less}, {x, 0}), -1, x});
  return pointwise(graph, {Function::where},
                   {pointwise(graph, {Function::greater}, {x, 0}), 1, rest});
}

Tensor softsign(Graph& graph, const Node& /*node*/, const Tensor& x) {
  return divide(graph, x, add(graph, activate(graph, x, {Function::abs}), 1));
}

Tensor selu(Graph& graph, const Node& node, const Tensor& x) {
  const Tensor y = activate(graph, x, {.function = Function::elu, .alpha = node.real("alpha")});
  return multiply(graph, y, node.real("gamma"));
}

/// ONNX's own formula, which holds for an alpha of either sign.
Tensor celu(Graph& graph, const Node& node, const Tensor& x) {
  const double alpha = node.real("alpha");
  if (alpha == 1) return activate(graph, x, {Function::elu});
  const Tensor power = activate(graph, divide(graph, x, alpha), {Function::exp});
  const Tensor curve = multiply(graph, subtract(graph, power, 1), alpha);
  return add(graph, activate(graph, x, {Function::relu}),
             pointwise(graph, {Function::minimum}, {curve, 0}));
}

/// Without the threshold, which f64 would notice.
Tensor whole_softplus(Graph& graph, const Node& /*node*/, const Tensor& x) {
  return activate(graph, x, {.function = Function::softplus, .threshold = INFINITY});
}

Tensor swish(Graph& graph, const Node& node, const Tensor& x) {
  const double alpha = node.real("alpha");
  if (alpha == 1) return activate(graph, x, {Function::silu});
  return multiply(graph, x, activate(graph, multiply(graph, x, alpha), {Function::sigmoid}));
}

void lower_gelu(Builder& builder, const Node& node) {
  const std::string approximate = node.find<std::string>("approximate").value_or("none");
  if (approximate != "none" && approximate != "tanh")
    reject("approximate is \"{}\"; expected none or tanh", approximate);
  lower_function(builder, node, approximate == "tanh" ? Function::gelu_tanh : Function::gelu);
}

void lower_pow(Builder& builder, const Node& node) {
  // GELU's approximation has a cube, which is many times cheaper as products.
  if (builder.number(1) != 3 || builder.shape(1).size() > builder.shape(0).size())
    return lower_function(builder, node, Function::pow);
  const Tensor x = builder.wide_input(0);
  builder.set_output(0, multiply(builder.graph, multiply(builder.graph, x, x), x),
                     builder.shape(0));
}

/// ONNX keeps a 0 as it is, where the function would multiply it by a slope that is not finite.
void lower_prelu(Builder& builder, const Node& node) {
  const Dims shape = broadcast_shape(builder, node);
  const Tensor x = operand(builder, 0, shape);
  const Tensor y = pointwise(builder.graph, {Function::prelu}, {x, term(builder, 1, shape)});
  builder.set_output(0, pointwise(builder.graph, {Function::where}, {x, y, x}), shape);
}

/// Takes any number of inputs in turn, and likewise rounds only at the end.
template <Function Step, bool IsMean = false>
void variadic(Builder& builder, const Node& node) {
  const Dims shape = broadcast_shape(builder, node);
  Tensor y = operand(builder, 0, shape);
  if (IsMean || node.inputs.size() > 2) y = builder.converted(y, wide_type(y.desc().type));
  for (std::size_t i = 1; i < node.inputs.size(); ++i)
    y = pointwise(builder.graph, {Step}, {y, term(builder, i, shape)});
  if (IsMean) y = multiply(builder.graph, y, 1.0 / static_cast<double>(node.inputs.size()));
  builder.set_output(0, y, shape);
}

void lower_cast(Builder& builder, const Node& node) {
  Tensor x = builder.unshaped(0);
  if (node.outputs[0].is_bool && !node.inputs[0].is_bool)
    x = pointwise(builder.graph, {Function::not_equal}, {x, 0});
  builder.set_output(0, x, builder.shape(0));
}

/// Between two numbers, the result would have the condition's type.
void lower_where(Builder& builder, const Node& node) {
  const Dims shape = broadcast_shape(builder, node);
  const Tensor condition =
      builder.converted(operand(builder, 0, shape), node.outputs[0].held_type());
  builder.set_output(0,
                     pointwise(builder.graph, {Function::where},
                               {condition, term(builder, 1, shape), term(builder, 2, shape)}),
                     shape);
}

double greatest(DType type) {
  if (type == DType::f16) return 65504;
  if (type == DType::bf16) return 0x1.FEp127;
  return type == DType::f32 ? FLT_MAX : DBL_MAX;
}

/// A bound that is left out is the type's greatest number, and one that is NaN bounds nothing.
void lower_clip(Builder& builder, const Node& node) {
  const double most = greatest(node.inputs[0].type.value());
  const auto bound = [&](std::size_t input, std::string_view attribute, double otherwise) {
    const std::optional<float> given = node.find<float>(attribute);
    const double value = builder.scalar(input).value_or(given ? *given : otherwise);
    return std::isnan(value) ? otherwise * INFINITY : value;
  };
  const double high = bound(2, "max", most);
  const Activation clip{Function::clip, std::min(bound(1, "min", -most), high), high};
  builder.set_output(0, activate(builder.graph, builder.input(0), clip), builder.shape(0));
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  using enum Function;
  using enum Weight;
  const auto any = [](const char* name) { return Attribute{name, nullptr, -HUGE_VAL, HUGE_VAL}; };
  // The function takes its shift from 1, which would be lost beside a greater one.
  const Attribute shift{"beta", &Activation::shift, -0x1p23, 0x1p23};
  return {
      {"Abs", 6, 13, abs},
      {"Add", 7, 14, add},
      {"And", 7, 7, minimum, {}, spare},
      {"Cast", 6, 28, lower_cast},
      {"Ceil", 6, 13, ceil, {}, spare},
      {"Celu", 12, 28, composed<celu>, {{"alpha"}}},
      {"Clip", 6, 13, lower_clip, {any("min"), any("max")}, light, 1},
      {"Cos", 7, 22, cos, {}, spare},
      {"Div", 7, 14, divide},
      {"Elu", 6, 22, elu, {{"alpha", &Activation::alpha}}},
      {"Equal", 7, 19, equal, {}, spare},
      {"Erf", 9, 13, erf},
      {"Exp", 6, 13, exp},
      {"Floor", 6, 13, floor, {}, spare},
      {"Gelu", 20, 20, lower_gelu, {{"approximate"}}},
      {"Greater", 7, 13, greater, {}, spare},
      {"GreaterOrEqual", 12, 16, greater_equal, {}, spare},
      {"HardSigmoid", 6, 22, hard_sigmoid, {{"alpha", &Activation::scale}, shift}},
      {"HardSwish", 14, 22, hard_swish},
      {"Identity", 1, 25, lower_cast},
      {"IsInf", 10, 20, composed<is_infinite>, {{"detect_negative"}, {"detect_positive"}}, spare},
      {"IsNaN", 9, 20, composed<is_nan>, {}, spare},
      {"LeakyRelu", 6, 16, leaky_relu, {{"alpha", &Activation::slope}}},
      {"Less", 7, 13, less, {}, spare},
      {"LessOrEqual", 12, 16, less_equal, {}, spare},
      {"Log", 6, 13, log},
      {"Max", 6, 13, variadic<maximum>},
      {"Mean", 6, 13, variadic<add, true>},
      {"Min", 6, 13, variadic<minimum>},
      {"Mish", 18, 22, mish},
      {"Mul", 7, 14, lower_mul},
      {"Neg", 6, 13, composed<neg>},
      {"Not", 1, 1, composed<logical_not>, {}, spare},
      {"Or", 7, 7, maximum, {}, spare},
      {"Pow", 7, 15, lower_pow},
      {"PRelu", 7, 16, lower_prelu},
      {"Reciprocal", 6, 13, composed<reciprocal>},
      {"Relu", 6, 14, relu},
      {"Round", 11, 22, round, {}, spare},
      {"Selu", 6, 22, composed<selu>, {{"alpha"}, {"gamma"}}},
      {"Sigmoid", 6, 13, sigmoid},
      {"Sign", 9, 13, composed<signum>, {}, spare},
      {"Sin", 7, 22, sin, {}, spare},
      {"Softplus", 1, 22, composed<whole_softplus>},
      {"Softsign", 1, 22, composed<softsign>, {}, spare},
      {"Sqrt", 6, 13, sqrt},
      {"Sub", 7, 14, subtract},
      {"Sum", 6, 13, variadic<add>},
      {"Swish", 24, 24, composed<swish>, {{"alpha"}}},
      {"Tanh", 6, 13, tanh},
      {"Where", 9, 16, lower_where, {}, spare},
      {"Xor", 7, 7, not_equal, {}, spare},
  };
}

Dims broadcast_shape(const Builder& builder, const Node& node) {
  Dims shape;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) shape = broadcast(shape, builder.shape(i));
  return shape;
}

Tensor operand(Builder& builder, std::size_t i, const Dims& shape) {
  Tensor x = builder.input(i);
  Dims own = builder.shape(i);
  // A view stores a small result, which a chain would work out again for each element of a large
  // one.
  if (count_of(own) < count_of(shape) && !builder.given.contains(x.uid()) &&
      !builder.literals.contains(x.uid()))
    x = reshape(builder.graph, x, x.desc().packed());
  if (shape.size() <= most_axes) return x;
  own.insert(own.begin(), shape.size() - own.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] == shape[axis]) continue;
    if (own[axis] != 1) reject("{} does not broadcast to {}", builder.shape(i), shape);
    const Tensor zeros = builder.zeros(x.desc().type, {shape[axis], 1});
    x = subtract(builder.graph, builder.reshaped(x, around(own, axis)), zeros);
    own[axis] = shape[axis];
  }
  return builder.reshaped(x, shape);
}

void lower_function(Builder& builder, const Node& node, Function function) {
  const Dims shape = broadcast_shape(builder, node);
  Activation activation{function};
  for (const Attribute& each : node.op->attributes) {
    if (each.parameter != nullptr) activation.*each.parameter = node.real(each.name);
  }
  std::vector<TensorOrNumber> terms;
  terms.reserve(node.inputs.size());
  for (std::size_t i = 0; i < node.inputs.size(); ++i) terms.push_back(term(builder, i, shape));
  if (!terms.front().tensor && !terms.back().tensor) terms.front() = operand(builder, 0, shape);
  builder.set_output(0, pointwise(builder.graph, activation, terms), shape);
}

}  // namespace sailfin::onnx
