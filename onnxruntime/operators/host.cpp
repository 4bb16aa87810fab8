// The operators of shape arithmetic, worked out on the host.
#include <cmath>
#include <functional>
#include <numeric>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

using Operands = std::span<const Number>;

/// The formula takes an element of each input.
void set_each(Builder& builder, const Node& node, const auto& formula) {
  Array y{broadcast_shape(builder, node)};
  std::vector<Array> inputs;
  inputs.reserve(node.inputs.size());
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    inputs.push_back(builder.array(i).expanded(y.shape));
  std::vector<Number> operands(inputs.size());
  for (std::size_t at = 0; at < inputs[0].values.size(); ++at) {
    std::ranges::transform(inputs, operands.begin(), [&](auto& each) { return each.values[at]; });
    y.values.push_back(static_cast<Number>(formula(Operands{operands})));
  }
  builder.set_output(0, y);
}

template <auto Formula>
void each(Builder& builder, const Node& node) {
  set_each(builder, node, Formula);
}

template <class Operation>
void binary(Builder& builder, const Node& node) {
  set_each(builder, node, [](Operands v) { return Operation{}(v[0], v[1]); });
}

/// A remainder has the divisor's sign, unless `fmod` is set.
void evaluate_division(Builder& builder, const Node& node) {
  set_each(builder, node, [&](Operands v) {
    const bool is_whole = !node.outputs[0].is_real();
    if (is_whole && v[1] == 0) reject("it divides an integer by 0");
    const Number rest = std::fmod(v[0], v[1]);
    if (node.type == "Div") return (is_whole ? v[0] - rest : v[0]) / v[1];
    return !node.flag("fmod") && rest != 0 && (rest < 0) != (v[1] < 0) ? rest + v[1] : rest;
  });
}

/// NaN gets through.
template <class Beats>
Number best_of(Operands values) {
  const auto nan = std::ranges::find_if(values, [](Number each) { return std::isnan(each); });
  return nan != values.end() ? *nan : std::ranges::min(values, Beats{});
}

void evaluate_clip(Builder& builder, const Node& node) {
  const auto bound = [&](std::size_t i, std::string_view attribute, float otherwise) -> Number {
    if (!builder.scalar(i)) return node.find<float>(attribute).value_or(otherwise);
    return builder.array(i).values[0];
  };
  const Number low = bound(1, "min", -INFINITY);
  const Number high = bound(2, "max", INFINITY);
  Array y = builder.array(0);
  for (Number& value : y.values) value = std::min(std::max(value, low), high);
  builder.set_output(0, y);
}

void evaluate_shape(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  if (node.type == "Size")
    return builder.set_output(0, Array{{}, {static_cast<Number>(count_of(shape))}});
  const auto place = [&](std::string_view attribute, std::int64_t otherwise) {
    const std::int64_t rank = std::ssize(shape);
    const std::int64_t axis = std::clamp(node.integer(attribute, otherwise), -rank, rank);
    return shape.begin() + (axis < 0 ? axis + rank : axis);
  };
  const auto start = place("start", 0);
  const auto end = std::max(start, place("end", INT64_MAX));
  builder.set_output(0, Array{{end - start}, {start, end}});
}

void evaluate_range(Builder& builder, const Node& /*node*/) {
  const auto given = [&](std::size_t i) {
    if (!builder.scalar(i)) reject("input {} is missing", i);
    return builder.array(i).values[0];
  };
  const Number start = given(0);
  const Number step = given(2);
  const Number count = std::max(std::ceil((given(1) - start) / step), 0.0L);
  if (step == 0 || std::isnan(count) || count > 0x1p40L)
    reject("it has no end from {} to {} in steps of {}", start, given(1), step);
  Array y{{static_cast<std::int64_t>(count)}};
  y.values.resize(y.shape[0]);
  for (std::int64_t i = 0; i < y.shape[0]; ++i) y.values[i] = start + step * i;
  builder.set_output(0, y);
}

void evaluate_concat(Builder& builder, const Node& node) {
  Array y{joined_shape(builder, node)};
  const std::size_t axis = axis_from(node.integer("axis", 1), y.shape.size());
  const std::int64_t rows = count_of(y.shape) == 0 ? 0 : around(y.shape, axis)[0];
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::vector<Number>& part = builder.array(i).values;
      const std::int64_t length = std::ssize(part) / rows;
      std::copy_n(part.begin() + row * length, length, std::back_inserter(y.values));
    }
  }
  builder.set_output(0, y);
}

template <class Operation, int Identity>
void evaluate_reduction(Builder& builder, const Node& node) {
  const auto [kept, shape] = reduced_shapes(builder, node);
  const Array& x = builder.array(0);
  Array targets{kept, std::vector<Number>(count_of(kept))};
  std::iota(targets.values.begin(), targets.values.end(), 0);
  Array y{shape, std::vector<Number>(count_of(kept), Identity)};
  for (std::size_t at = 0; const std::int64_t to : targets.expanded(x.shape).integers())
    y.values[to] = Operation{}(y.values[to], x.values[at++]);
  builder.set_output(0, y);
}

void evaluate_cumulative_sum(Builder& builder, const Node& node) {
  Array y = builder.array(0);
  const Dims parts = around_summed_axis(builder);
  for (std::int64_t line = 0; line < parts[0] * parts[2]; ++line) {
    Number total = 0;
    for (std::int64_t i = 0; i < parts[1]; ++i) {
      const std::int64_t place = node.flag("reverse") ? parts[1] - 1 - i : i;
      Number& value = y.values[(line / parts[2] * parts[1] + place) * parts[2] + line % parts[2]];
      const Number before = std::exchange(total, total + value);
      value = node.flag("exclusive") ? before : total;
    }
  }
  builder.set_output(0, y);
}

/// For an operator whose one function serves both places.
void as_lowered(Builder& builder, const Node& node) { node.op->lower(builder, node); }

}  // namespace

std::vector<Operator> host_operators() {
  using enum Weight;
  constexpr Operator::Lower none = nullptr;
  return {
      {"Mod", 10, 28, none, {{"fmod"}}, spare},
      {"Range", 11, 27, none, {}, spare},
      {"ReduceProd", 1, 18, none, {{"axes"}, {"keepdims"}, {"noop_with_empty_axes"}}, spare},
      {"Shape", 1, 25, none, {{"start"}, {"end"}}, spare},
      {"Size", 1, 25, none, {}, spare},
  };
}

Operator::Lower find_evaluation(std::string_view type) {
  static const std::map<std::string_view, Operator::Lower> table{
      {"Abs", each<[](Operands v) { return std::abs(v[0]); }>},
      {"Add", binary<std::plus<>>},
      {"And", binary<std::logical_and<>>},
      {"Cast", each<[](Operands v) { return v[0]; }>},
      {"Ceil", each<[](Operands v) { return std::ceil(v[0]); }>},
      {"Clip", evaluate_clip},
      {"Concat", evaluate_concat},
      {"ConstantOfShape", as_lowered},
      {"CumSum", evaluate_cumulative_sum},
      {"Div", evaluate_division},
      {"Equal", binary<std::equal_to<>>},
      {"Expand", as_lowered},
      {"Flatten", as_lowered},
      {"Floor", each<[](Operands v) { return std::floor(v[0]); }>},
      {"Gather", as_lowered},
      {"GatherElements", as_lowered},
      {"GatherND", as_lowered},
      {"Greater", binary<std::greater<>>},
      {"GreaterOrEqual", binary<std::greater_equal<>>},
      {"Identity", each<[](Operands v) { return v[0]; }>},
      {"Less", binary<std::less<>>},
      {"LessOrEqual", binary<std::less_equal<>>},
      {"Max", each<best_of<std::greater<>>>},
      {"Min", each<best_of<std::less<>>>},
      {"Mod", evaluate_division},
      {"Mul", binary<std::multiplies<>>},
      {"Neg", each<[](Operands v) { return -v[0]; }>},
      {"Not", each<[](Operands v) { return v[0] == 0; }>},
      {"Or", binary<std::logical_or<>>},
      {"Pow", each<[](Operands v) { return std::pow(v[0], v[1]); }>},
      {"Range", evaluate_range},
      {"Reciprocal", each<[](Operands v) { return 1 / v[0]; }>},
      {"ReduceProd", evaluate_reduction<std::multiplies<>, 1>},
      {"ReduceSum", evaluate_reduction<std::plus<>, 0>},
      {"Reshape", as_lowered},
      {"Round", each<[](Operands v) { return std::nearbyint(v[0]); }>},
      {"ScatterElements", as_lowered},
      {"ScatterND", as_lowered},
      {"Shape", evaluate_shape},
      {"Size", evaluate_shape},
      {"Slice", as_lowered},
      {"Split", as_lowered},
      {"Sqrt", each<[](Operands v) { return std::sqrt(v[0]); }>},
      {"Squeeze", as_lowered},
      {"Sub", binary<std::minus<>>},
      {"Tile", as_lowered},
      {"Transpose", as_lowered},
      {"Trilu", as_lowered},
      {"Unsqueeze", as_lowered},
      {"Where", each<[](Operands v) { return v[0] != 0 ? v[1] : v[2]; }>},
      {"Xor", binary<std::not_equal_to<>>},
  };
  const auto found = table.find(type);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace sailfin::onnx
