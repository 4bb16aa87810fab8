// The operators that join, pad and reshape whole tensors.
#include <cmath>
#include <numeric>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

void lower_concat(Builder& builder, const Node& node) {
  const Dims shape = joined_shape(builder, node);
  if (count_of(shape) == 0)
    return builder.set_output(0, builder.zeros(node.outputs[0].held_type(), shape), shape);
  const std::size_t axis = axis_from(node.integer("axis", 1), shape.size());
  std::vector<Tensor> parts;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims own = builder.shape(i);
    if (count_of(own) == 0) continue;
    parts.push_back(
        builder.reshaped(builder.input(i), own.size() > most_axes ? around(own, axis) : own));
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
  builder.pass_on({count_of(all.first(axis)), count_of(all.subspan(axis))});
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
  builder.pass_on(to);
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
    return builder.set_output(0, builder.zeros(node.inputs[0].held_type(), padded), padded);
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

/// Zeroes each matrix on one side of a diagonal.
void lower_triangle(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  if (shape.size() < 2) reject("its input has shape {}; expected matrices", shape);
  if (count_of(shape) == 0) return builder.pass_on(shape);
  const std::int64_t rows = shape.end()[-2];
  const std::int64_t columns = shape.back();
  const auto diagonal = static_cast<std::int64_t>(std::clamp(
      builder.scalar(1).value_or(0), -static_cast<double>(rows), static_cast<double>(columns)));
  const bool is_upper = node.flag("upper");
  if (node.is_on_host) {
    Array y = builder.array(0);
    for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
      const std::int64_t beyond = i % columns - i / columns % rows - diagonal;
      if (is_upper ? beyond < 0 : beyond > 0) y.values[i] = 0;
    }
    return builder.set_output(0, y);
  }
  const auto counted = [&](std::int64_t first, const Dims& extents) {
    Array numbers{{}, std::vector<Number>(count_of(extents))};
    std::iota(numbers.values.begin(), numbers.values.end(), first);
    return builder.literal(numbers, {rows + columns <= 1 << 24 ? DType::f32 : DType::f64, extents});
  };
  const Tensor is_kept =
      pointwise(builder.graph, {is_upper ? Function::greater_equal : Function::less_equal},
                {counted(0, {columns}), counted(diagonal, {rows, 1})});
  const Tensor x =
      builder.reshaped(builder.unshaped(0), {count_of(shape) / rows / columns, rows, columns});
  builder.set_output(0, pointwise(builder.graph, {Function::where}, {is_kept, x, 0}), shape);
}

}  // namespace

Dims joined_shape(const Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  const std::size_t axis = axis_from(node.integer("axis", 1), shape.size());
  std::int64_t filled = 0;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims own = builder.shape(i);
    if (own.size() != shape.size()) reject("inputs {} and {} differ in rank", shape, own);
    total += own[axis];
    // Exporters start a growing tensor from an empty one whose other extents need not agree.
    if (count_of(own) == 0) continue;
    if (filled == 0) shape = own;
    shape[axis] = own[axis];
    if (own != shape) reject("input {} has shape {}; expected {}", i, own, shape);
    filled += own[axis];
  }
  shape[axis] = filled > 0 ? filled : total;
  return shape;
}

std::vector<Operator> shape_operators() {
  using enum Weight;
  const std::vector<Attribute> blocks{{"blocksize"}, {"mode"}};
  const std::vector<Attribute> padding{{"mode"}, {"pads"}, {"value", nullptr, -HUGE_VAL, HUGE_VAL}};
  return {
      {"Concat", 4, 13, lower_concat, {{"axis"}}},
      {"DepthToSpace", 1, 28, lower_blocks<true>, blocks},
      {"Flatten", 1, 25, lower_flatten, {{"axis"}}},
      {"Pad", 2, 25, lower_pad, padding, light, 1},
      {"Reshape", 5, 25, lower_reshape, {{"allowzero"}}, light, 1},
      {"SpaceToDepth", 1, 28, lower_blocks<false>, blocks},
      {"Trilu", 14, 14, lower_triangle, {{"upper"}}, spare, 1},
  };
}

}  // namespace sailfin::onnx
