// The operators that reduce axes.
#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// x is like the node's input. Over the axes whose extent is not that in `kept`.
Tensor reduced(Builder& builder, const Node& node, Tensor x, Reducer reducer, const Dims& kept) {
  Dims shape = builder.shape(0);
  if (shape == kept) return x;
  // ONNX Runtime's mean of nothing is 0.
  if (reducer == Reducer::mean && count_of(shape) == 0) reducer = Reducer::sum;
  if (reducer == Reducer::mean && kept.size() >= 3 && kept.size() <= 5 && kept[0] == shape[0] &&
      kept[1] == shape[1] && count_of(kept) == kept[0] * kept[1]) {
    const Pooling pooling{.mode = PoolMode::average, .global = true, .name = node.name};
    return pool(builder.graph, x, pooling).y;
  }
  Dims axes;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != kept[axis]) axes.push_back(axis);
  }
  if (shape.size() <= most_axes) return reduce(builder.graph, x, {reducer, axes, true});
  // Too many axes are taken one at a time.
  x = builder.converted(x, wide_type(x.desc().type));
  for (const std::int64_t axis : axes) {
    x = reduce(builder.graph, builder.reshaped(x, around(shape, axis)), {reducer, Dims{1}});
    shape[axis] = 1;
  }
  return x;
}

using Step = Tensor (*)(Graph&, const Tensor&);

Tensor negated(Graph& graph, const Tensor& x) { return multiply(graph, x, -1); }
Tensor magnitude(Graph& graph, const Tensor& x) { return activate(graph, x, {Function::abs}); }
Tensor squared(Graph& graph, const Tensor& x) { return multiply(graph, x, x); }
Tensor root(Graph& graph, const Tensor& x) { return activate(graph, x, {Function::sqrt}); }
Tensor logarithm(Graph& graph, const Tensor& x) { return activate(graph, x, {Function::log}); }
Tensor unchanged(Graph& /*graph*/, const Tensor& x) { return x; }

template <Reducer Kind>
void lower_reduction(Builder& builder, const Node& node) {
  const auto [kept, shape] = reduced_shapes(builder, node);
  builder.set_output(0, reduced(builder, node, builder.input(0), Kind, kept), shape);
}

/// It rounds only at the end.
template <Step Before, Reducer Kind, Step After = unchanged>
void lower_composed(Builder& builder, const Node& node) {
  const auto [kept, shape] = reduced_shapes(builder, node);
  const Tensor terms = Before(builder.graph, builder.wide_input(0));
  builder.set_output(0, After(builder.graph, reduced(builder, node, terms, Kind, kept)), shape);
}

/// An axis at a time. The greatest value, if it is finite, is taken out so that nothing overflows.
void lower_log_sum_exp(Builder& builder, const Node& node) {
  Graph& graph = builder.graph;
  const auto [kept, shape] = reduced_shapes(builder, node);
  Dims left = builder.shape(0);
  Tensor x = builder.wide_input(0);
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (left[axis] == kept[axis]) continue;
    x = builder.reshaped(x, around(left, axis));
    const Tensor most = reduce(graph, x, {Reducer::max, Dims{1}, true});
    const Tensor is_finite = pointwise(graph, {Function::less}, {magnitude(graph, most), HUGE_VAL});
    const Tensor shift = pointwise(graph, {Function::where}, {is_finite, most, 0});
    const Tensor powers = activate(graph, subtract(graph, x, shift), {Function::exp});
    x = add(graph, logarithm(graph, reduce(graph, powers, {Reducer::sum, Dims{1}, true})), shift);
    left[axis] = 1;
  }
  builder.set_output(0, x, shape);
}

/// It is the index of a global max pooling along the axis.
template <Step Before>
void lower_arg_max(Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  const std::size_t axis = axis_from(node.integer("axis", 0), shape.size());
  const Dims parts = around(shape, axis);
  shape[axis] = 1;
  if (node.integer("keepdims", 1) == 0)
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  if (count_of(shape) == 0) return builder.set_output(0, builder.zeros(DType::i64, shape), shape);
  if (parts[1] == 0) reject("axis {} of its input is empty", axis);
  const Tensor x = builder.reshaped(builder.unshaped(0), parts);
  const Tensor planes = Before(builder.graph, permute(builder.graph, x, {0, 2, 1}));
  const Pooling pooling{.global = true, .indices = IndexKind::pytorch, .name = node.name};
  const PoolingLayouts layouts{.indices = uncopied(DType::i64, {parts[0], parts[2], 1})};
  builder.set_output(0, pool(builder.graph, planes, pooling, layouts).indices.value(), shape);
}

std::string arg_max_refusal(const Node& node) {
  return node.flag("select_last_index") ? "select_last_index is set" : "";
}

/// Each step doubles the number of terms that a sum has. It rounds only at the end.
void lower_cumulative_sum(Builder& builder, const Node& node) {
  const Dims parts = around_summed_axis(builder);
  if (count_of(parts) == 0) return builder.pass_on(builder.shape(0));
  if (node.flag("exclusive") && parts[1] == 1)
    return builder.set_output(0, builder.zeros(node.outputs[0].held_type(), parts),
                              builder.shape(0));
  const auto shifted = [&](const Tensor& x, std::int64_t by) {
    const std::int64_t before = node.flag("reverse") ? -by : by;
    return pad(builder.graph, x, {.before = {0, before, 0}, .after = {0, -before, 0}});
  };
  Tensor y = builder.reshaped(builder.wide_input(0), parts);
  if (node.flag("exclusive")) y = shifted(y, 1);
  for (std::int64_t terms = 1; terms < parts[1]; terms *= 2)
    y = add(builder.graph, y, shifted(y, terms));
  builder.set_output(0, y, builder.shape(0));
}

}  // namespace

Dims around_summed_axis(const Builder& builder) {
  const Dims shape = builder.shape(0);
  const Dims axis = builder.integers(1);
  if (axis.size() != 1) reject("axis is {}; expected one", axis);
  return around(shape, axis_from(axis[0], shape.size()));
}

std::pair<Dims, Dims> reduced_shapes(const Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const Dims axes = node.reads(1) ? builder.integers(1) : node.list("axes");
  // ONNX Runtime lets a scalar have any axes.
  if (shape.empty() || (axes.empty() && node.flag("noop_with_empty_axes"))) return {shape, shape};
  std::vector<bool> is_reduced(shape.size(), axes.empty());
  for (const std::int64_t axis : axes) is_reduced[axis_from(axis, shape.size())] = true;
  Dims kept;
  Dims squeezed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    kept.push_back(is_reduced[axis] ? 1 : shape[axis]);
    if (!is_reduced[axis]) squeezed.push_back(shape[axis]);
  }
  return {kept, node.integer("keepdims", 1) != 0 ? kept : squeezed};
}

std::vector<Operator> reduction_operators() {
  using enum Reducer;
  using enum Weight;
  const std::vector<Attribute> axes{{"axes"}, {"keepdims"}, {"noop_with_empty_axes"}};
  const std::vector<Attribute> axis{{"axis"}, {"keepdims"}, {"select_last_index"}};
  return {
      {"ArgMax", 1, 13, lower_arg_max<unchanged>, axis, spare, SIZE_MAX, arg_max_refusal},
      {"ArgMin", 1, 13, lower_arg_max<negated>, axis, spare, SIZE_MAX, arg_max_refusal},
      {"CumSum", 11, 14, lower_cumulative_sum, {{"exclusive"}, {"reverse"}}, spare, 1},
      {"ReduceL1", 1, 18, lower_composed<magnitude, sum>, axes, spare, 1},
      {"ReduceL2", 1, 18, lower_composed<squared, sum, root>, axes, spare, 1},
      {"ReduceLogSum", 1, 28, lower_composed<unchanged, sum, logarithm>, axes, spare, 1},
      {"ReduceLogSumExp", 1, 28, lower_log_sum_exp, axes, spare, 1},
      {"ReduceMax", 1, 20, lower_reduction<max>, axes, spare, 1},
      {"ReduceMean", 1, 18, lower_reduction<mean>, axes, light, 1},
      {"ReduceMin", 1, 20, lower_composed<negated, max, negated>, axes, spare, 1},
      {"ReduceSum", 1, 13, lower_reduction<sum>, axes, light, 1},
      {"ReduceSumSquare", 1, 18, lower_composed<squared, sum>, axes, spare, 1},
  };
}

}  // namespace sailfin::onnx
