// The operators that join, reshape and reduce whole tensors.
#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/pooling.hpp"

namespace sailfin::onnx {
namespace {

/// An axis that may count from the end, checked against a rank.
std::size_t axis_from(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) reject("axis is {}, but its input has {} axes", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

void lower_concat(Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  const std::size_t axis = axis_from(node.integer("axis", 1), shape.size());
  std::vector<Tensor> parts;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims own = builder.shape(i);
    if (own.size() != shape.size()) reject("inputs {} and {} differ in rank", shape, own);
    total += own[axis];
    // Exporters start a growing tensor from an empty one whose other extents need not agree.
    if (count_of(own) == 0) continue;
    Dims expected = parts.empty() ? own : shape;
    expected[axis] = own[axis];
    if (own != expected) reject("input {} has shape {}; expected {}", i, own, expected);
    const std::int64_t before = parts.empty() ? 0 : shape[axis];
    shape = own;
    shape[axis] += before;
    parts.push_back(
        builder.reshaped(builder.input(i), own.size() > most_axes ? around(own, axis) : own));
  }
  if (parts.empty()) {
    shape[axis] = total;
    return builder.set_output(0, builder.zeros(builder.input(0).desc().type, shape), shape);
  }
  const auto along = static_cast<std::int64_t>(shape.size() > most_axes ? 1 : axis);
  builder.set_output(0, concatenate(builder.graph, parts, along), shape);
}

void lower_flatten(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const std::int64_t given = node.integer("axis", 1);
  const std::size_t axis =
      given == std::ssize(shape) ? shape.size() : axis_from(given, shape.size());
  const std::span all{shape};
  builder.set_output(0, builder.input(0), {count_of(all.first(axis)), count_of(all.subspan(axis))});
}

void lower_reshape(Builder& builder, const Node& node) {
  const Dims from = builder.shape(0);
  const Dims asked = builder.integers(1);
  Dims to = asked;
  for (std::size_t axis = 0; axis < to.size() && !node.flag("allowzero"); ++axis) {
    if (to[axis] != 0) continue;
    if (axis >= from.size()) reject("shape {} copies axis {}, which {} lacks", asked, axis, from);
    to[axis] = from[axis];
  }
  if (const auto free = std::ranges::find(to, -1); free != to.end()) {
    *free = 1;
    // Beside a real 0, ONNX Runtime finds it from the other extents on both sides.
    const bool skips_zeros = node.flag("allowzero") && count_of(to) == 0;
    const auto count = [&](Dims extents) {
      if (skips_zeros) std::erase(extents, 0);
      return count_of(extents);
    };
    *free = count(to) > 0 && count(from) % count(to) == 0 ? count(from) / count(to) : -1;
  }
  const bool is_negative = std::ranges::any_of(to, [](std::int64_t extent) { return extent < 0; });
  if (is_negative || count_of(to) != count_of(from))
    reject("an input of shape {} cannot have shape {}", from, asked);
  builder.set_output(0, builder.input(0), to);
}

/// Over the axes whose extent is not that in `kept`.
Tensor reduced(Builder& builder, const Node& node, Reducer reducer, const Dims& kept) {
  Dims shape = builder.shape(0);
  // ONNX Runtime's mean of nothing is 0.
  if (reducer == Reducer::mean && count_of(shape) == 0) reducer = Reducer::sum;
  if (reducer == Reducer::mean && kept.size() >= 3 && kept.size() <= 5 && kept[0] == shape[0] &&
      kept[1] == shape[1] && count_of(kept) == kept[0] * kept[1]) {
    const Pooling pooling{.mode = PoolMode::average, .global = true, .name = node.name};
    return pool(builder.graph, builder.input(0), pooling).y;
  }
  Dims axes;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != kept[axis]) axes.push_back(axis);
  }
  if (!axes.empty() && shape.size() <= most_axes)
    return reduce(builder.graph, builder.input(0), {reducer, axes});
  // Too many axes are taken one at a time.
  Tensor x = builder.wide_input(0);
  for (const std::int64_t axis : axes) {
    x = reduce(builder.graph, builder.reshaped(x, around(shape, axis)), {reducer, Dims{1}});
    shape[axis] = 1;
  }
  return x;
}

template <Reducer Kind>
void lower_reduction(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const Dims axes = node.reads(1) ? builder.integers(1) : node.list("axes");
  // ONNX Runtime lets a scalar have any axes.
  if (shape.empty() || (axes.empty() && node.flag("noop_with_empty_axes")))
    return builder.set_output(0, builder.input(0), shape);
  std::vector<bool> is_reduced(shape.size(), axes.empty());
  for (const std::int64_t axis : axes) is_reduced[axis_from(axis, shape.size())] = true;

  Dims kept;
  Dims squeezed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    kept.push_back(is_reduced[axis] ? 1 : shape[axis]);
    if (!is_reduced[axis]) squeezed.push_back(shape[axis]);
  }
  builder.set_output(0, reduced(builder, node, Kind, kept),
                     node.integer("keepdims", 1) != 0 ? kept : squeezed);
}

}  // namespace

std::vector<Operator> shape_operators() {
  using enum Weight;
  const std::vector<Attribute> reduction{{"axes"}, {"keepdims"}, {"noop_with_empty_axes"}};
  return {
      {"Concat", 4, 13, lower_concat, {{"axis"}}},
      {"Flatten", 1, 25, lower_flatten, {{"axis"}}},
      {"ReduceMax", 1, 20, lower_reduction<Reducer::max>, reduction, light, 1},
      {"ReduceMean", 1, 18, lower_reduction<Reducer::mean>, reduction, light, 1},
      {"ReduceSum", 1, 13, lower_reduction<Reducer::sum>, reduction, light, 1},
      {"Reshape", 5, 25, lower_reshape, {{"allowzero"}}, light, 1},
  };
}

}  // namespace sailfin::onnx
