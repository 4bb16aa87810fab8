// The operators that join, pad, reshape and reduce whole tensors.
#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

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
  builder.set_output(0, builder.unshaped(0),
                     {count_of(all.first(axis)), count_of(all.subspan(axis))});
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
  builder.set_output(0, builder.unshaped(0), to);
}

/// Moves square blocks of pixels out of the channels, or into them.
template <bool ToSpace>
void lower_blocks(Builder& builder, const Node& node) {
  const Dims from = builder.shape(0);
  const std::int64_t side = node.integer("blocksize", 0);
  if (from.size() != 4) reject("its input has shape {}; expected N, C, H and W", from);
  if (side < 1 || side > INT32_MAX ||
      (ToSpace ? from[1] % (side * side) : from[2] % side + from[3] % side) != 0)
    reject("blocksize is {}, which does not divide an input of shape {}", side, from);
  const std::int64_t channels = ToSpace ? from[1] / (side * side) : from[1];
  const std::int64_t rows = ToSpace ? from[2] : from[2] / side;
  const std::int64_t columns = ToSpace ? from[3] : from[3] / side;

  // For each axis of the blocks as they lie in the channels, which it is of these.
  const Dims in_space{from[0], channels, rows, side, columns, side};
  const Dims places =
      node.choice<Dims>("mode", {{"DCR", {0, 3, 5, 1, 2, 4}}, {"CRD", {0, 1, 3, 5, 2, 4}}});
  Dims in_depth(places.size());
  Dims back(places.size());
  for (std::int64_t axis = 0; axis < std::ssize(places); ++axis) {
    in_depth[axis] = in_space[places[axis]];
    back[places[axis]] = axis;
  }
  const Tensor x = builder.reshaped(builder.unshaped(0), ToSpace ? in_depth : in_space);
  const Dims to = ToSpace ? Dims{from[0], channels, rows * side, columns * side}
                          : Dims{from[0], count_of(Dims{channels, side, side}), rows, columns};
  builder.set_output(0, permute(builder.graph, x, ToSpace ? back : places), to);
}

void lower_pad(Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  const Dims pads = node.version < 11 ? node.list("pads") : builder.integers(1);
  const std::vector<std::size_t> axes = axes_from(builder.integers(3), shape.size());
  if (node.reads(3) && count_of(builder.shape(3)) == 0 && pads.empty())
    return builder.set_output(0, builder.unshaped(0), shape);
  if (pads.size() != 2 * axes.size())
    reject("pads is {}; expected {} values", pads, 2 * axes.size());
  Dims before(shape.size());
  Dims after(shape.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  Dims padded = shape;
  for (const std::size_t axis : axes) {
    if (__builtin_add_overflow(padded[axis], before[axis], &padded[axis]) ||
        __builtin_add_overflow(padded[axis], after[axis], &padded[axis]) || padded[axis] < 0)
      reject("an input of shape {} cannot have pads {}", shape, pads);
  }
  // It needs no border, so nothing need be left to make one from.
  if (count_of(padded) == 0)
    return builder.set_output(0, builder.zeros(node.inputs[0].type.value(), padded), padded);
  Padding padding{.border = node.choice<Border>("mode", {{"constant", Border::constant},
                                                         {"reflect", Border::reflect},
                                                         {"edge", Border::replicate},
                                                         {"wrap", Border::circular}}),
                  .value = node.version < 11 ? node.real("value") : builder.scalar(2),
                  .name = node.name};
  Tensor x = builder.input(0);
  if (shape.size() <= most_axes) {
    padding.before = before;
    padding.after = after;
    return builder.set_output(0, pad(builder.graph, x, padding));
  }
  // Too many axes are taken one at a time.
  for (const std::size_t axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    padding.before = {0, before[axis], 0};
    padding.after = {0, after[axis], 0};
    x = pad(builder.graph, builder.reshaped(x, around(shape, axis)), padding);
    shape[axis] = padded[axis];
  }
  builder.set_output(0, x, shape);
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
  const std::vector<Attribute> blocks{{"blocksize"}, {"mode"}};
  const std::vector<Attribute> padding{{"mode"}, {"pads"}, {"value", nullptr, -HUGE_VAL, HUGE_VAL}};
  return {
      {"Concat", 4, 13, lower_concat, {{"axis"}}},
      {"DepthToSpace", 1, 28, lower_blocks<true>, blocks},
      {"Flatten", 1, 25, lower_flatten, {{"axis"}}},
      {"Pad", 2, 25, lower_pad, padding, light, 1},
      {"ReduceMax", 1, 20, lower_reduction<Reducer::max>, reduction, light, 1},
      {"ReduceMean", 1, 18, lower_reduction<Reducer::mean>, reduction, light, 1},
      {"ReduceSum", 1, 13, lower_reduction<Reducer::sum>, reduction, light, 1},
      {"Reshape", 5, 25, lower_reshape, {{"allowzero"}}, light, 1},
      {"SpaceToDepth", 1, 28, lower_blocks<false>, blocks},
  };
}

}  // namespace sailfin::onnx
