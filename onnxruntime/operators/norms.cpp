// The norms that work out their own statistics, and softmax.
#include "operators/operators.hpp"
#include "sailfin/norm.hpp"
#include "sailfin/padding.hpp"

namespace sailfin::onnx {
namespace {

/// Two axes: all before that one, and the rest.
Dims rows_from(std::span<const std::int64_t> shape, std::size_t axis) {
  return {count_of(shape.first(axis)), count_of(shape.subspan(axis))};
}

/// In a type that a norm of x takes.
Tensor parameter_for(Builder& builder, const Tensor& x, const Tensor& given) {
  const DType type = x.desc().type;
  return given.desc().type == type ? given : builder.converted(given, wide_type(type));
}

/// Inputs 1 and 2 each hold `count` values: one for each channel of x, or for each group.
Tensor group_norm(Builder& builder, const Node& node, const Tensor& x, std::int64_t groups,
                  std::int64_t count) {
  Dims extents(x.desc().extents.size() - 1, 1);
  const std::int64_t channels = extents[0] = x.desc().extents[1];
  const auto parameter = [&](std::size_t i) {
    if (builder.shape(i) != Dims{count})
      reject("input {} has shape {}; expected [{}]", i, builder.shape(i), count);
    Tensor values = parameter_for(builder, x, builder.input(i));
    if (count != channels) {
      const Padding repeat{.after = {0, channels / count - 1}, .border = Border::replicate};
      values = pad(builder.graph, builder.reshaped(values, {count, 1}), repeat);
    }
    return builder.reshaped(values, extents);
  };
  const Norm settings{.groups = groups, .epsilon = node.real("epsilon"), .name = node.name};
  return norm(builder.graph, x, {parameter(1), parameter(2)}, settings).y;
}

void lower_group_norm(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  if (shape.size() < 2) reject("its input has shape {}; expected N, C and any other axes", shape);
  if (count_of(shape) == 0) return builder.set_output(0, builder.input(0), shape);
  const std::int64_t groups = node.integer("num_groups", shape[1]);
  if (groups < 1 || shape[1] % groups != 0)
    reject("num_groups is {}; expected a divisor of its input's {} channels", groups, shape[1]);

  // Exporters spell a group norm as an instance norm of a reshaped image, which would otherwise
  // have to be channels-first.
  const Dims made = builder.unshaped(0).desc().extents;
  const bool is_image =
      made.size() >= 2 && made.size() < most_axes && made[0] == shape[0] && made[1] % shape[1] == 0;
  const Tensor x =
      is_image ? builder.unshaped(0) : builder.reshaped(builder.unshaped(0), around(shape, 1));
  const bool scales_groups = node.type == "GroupNormalization" && node.version < 21;
  builder.set_output(0, group_norm(builder, node, x, groups, scales_groups ? groups : shape[1]),
                     shape);
}

void lower_layer_norm(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const std::size_t first = axis_from(node.integer("axis", -1), shape.size());
  const Dims row{shape.begin() + static_cast<std::ptrdiff_t>(first), shape.end()};
  Dims statistics = shape;
  Dims axes;
  for (std::size_t axis = first; axis < shape.size(); ++axis) {
    statistics[axis] = 1;
    axes.push_back(static_cast<std::int64_t>(axis));
  }
  const auto parameter = [&](std::size_t i) {
    const Dims own = builder.shape(i);
    const bool broadcasts = own.size() <= shape.size() &&
                            std::equal(own.rbegin(), own.rend(), shape.rbegin(),
                                       [](auto n, auto whole) { return n == 1 || n == whole; });
    if (broadcasts) return shape.size() > most_axes ? operand(builder, i, shape) : builder.input(i);
    // ONNX Runtime takes a row's worth of values in any shape.
    if (count_of(own) != count_of(row) || shape.size() > most_axes)
      reject("input {} has shape {}, which does not broadcast to {}", i, own, shape);
    return builder.reshaped(builder.input(i), row);
  };

  // y may have the scale's type.
  Tensor x = node.outputs[0].type == node.inputs[0].type ? builder.input(0) : builder.wide_input(0);
  Dims extents = shape;
  if (shape.size() > most_axes) {
    x = builder.reshaped(x, extents = rows_from(shape, first));
    axes = {1};
  }
  NormParameters parameters;
  for (const auto& [i, each] : {std::pair{1U, &parameters.scale}, {2U, &parameters.bias}}) {
    if (!node.reads(i)) continue;
    *each = parameter_for(builder, x, parameter(i));
    if (shape.size() > most_axes) *each = builder.reshaped(**each, extents);
  }
  const Norm settings{.axes = axes,
                      .rms = node.type == "RMSNormalization",
                      .epsilon = node.real("epsilon"),
                      .name = node.name};
  const NormResults results = norm(builder.graph, x, parameters, settings);
  builder.set_output(0, results.y, shape);
  if (results.saved_mean) builder.set_output(1, *results.saved_mean, statistics);
  builder.set_output(2, results.saved_inverse_std.value(), statistics);
}

template <bool IsLog>
void lower_softmax(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  // ONNX Runtime lets a scalar and an empty tensor have any axis.
  if (count_of(shape) == 0) return builder.set_output(0, builder.input(0), shape);
  if (shape.empty()) {
    const Tensor x = builder.reshaped(builder.input(0), {1});
    return builder.set_output(0, softmax(builder.graph, x, {.log = IsLog}), shape);
  }
  // Before opset 13 it took the axis and all later ones as one.
  const bool is_old = node.version < 13;
  std::size_t axis = axis_from(node.integer("axis", is_old ? 1 : -1), shape.size());
  Dims extents = shape;
  const bool joins_axes = is_old && rows_from(shape, axis)[1] != shape[axis];
  if (joins_axes || shape.size() > most_axes) {
    extents = joins_axes ? rows_from(shape, axis) : around(shape, axis);
    axis = 1;
  }
  // Before a reshape that keeps the rows, its kernel can also add a mask, as Swin's has.
  const Dims before = builder.unshaped(0).desc().extents;
  if (axis + 1 == extents.size() && !before.empty() && before.back() == extents.back()) {
    extents = before;
    axis = before.size() - 1;
  }
  const Tensor x = builder.reshaped(builder.unshaped(0), extents);
  builder.set_output(0, softmax(builder.graph, x, {static_cast<std::int64_t>(axis), IsLog}), shape);
}

}  // namespace

std::vector<Operator> norm_operators() {
  const std::vector<Attribute> norm{{"axis"}, {"epsilon", nullptr, 0}, {"num_groups"}};
  return {
      // ONNX Runtime has no kernel for it, and runs the many nodes that define it.
      {"GroupNormalization", 18, 21, lower_group_norm, norm, Weight::heavy},
      {"InstanceNormalization", 6, 22, lower_group_norm, norm},
      // ONNX Runtime had it before opset 17 did.
      {"LayerNormalization", 1, 17, lower_layer_norm, norm},
      {"LogSoftmax", 1, 13, lower_softmax<true>, {{"axis"}}},
      {"RMSNormalization", 23, 23, lower_layer_norm, norm},
      {"Softmax", 1, 13, lower_softmax<false>, {{"axis"}}},
  };
}

}  // namespace sailfin::onnx
