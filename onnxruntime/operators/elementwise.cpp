// The operators whose result has the shape of their input.
#include <algorithm>
#include <cmath>
#include <limits>

#include "operators/operators.hpp"
#include "sailfin/batch_norm.hpp"
#include "sailfin/dropout.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin::onnx {
namespace {

double greatest(DType type) {
  if (type == DType::f16) return 65504;
  if (type == DType::bf16) return 0x1.FEp127;
  return type == DType::f32 ? std::numeric_limits<float>::max()
                            : std::numeric_limits<double>::max();
}

/// A bound that is left out is the type's greatest number, and one that is NaN bounds nothing.
Activation clip_of(const Builder& builder, const Node& node) {
  const double most = greatest(node.inputs[0].type.value_or(DType::f32));
  const auto bound = [&](std::size_t input, std::string_view attribute, double otherwise) {
    const std::optional<float> given = node.find<float>(attribute);
    const double value = builder.scalar(input).value_or(given ? *given : otherwise);
    return std::isnan(value) ? otherwise * INFINITY : value;
  };
  const double high = bound(2, "max", most);
  return {.function = Function::clip, .low = std::min(bound(1, "min", -most), high), .high = high};
}

Activation activation_of(const Builder& builder, const Node& node) {
  if (node.type == "Clip") return clip_of(builder, node);
  if (node.type == "LeakyRelu")
    return {.function = Function::leaky_relu, .slope = node.real("alpha", 0.01F)};
  if (node.type == "Gelu") {
    const std::string approximate = node.find<std::string>("approximate").value_or("none");
    if (approximate != "none" && approximate != "tanh")
      reject("approximate is \"{}\"; expected none or tanh", approximate);
    return {approximate == "tanh" ? Function::gelu_tanh : Function::gelu};
  }
  if (node.type == "HardSwish") return {Function::hard_swish};
  if (node.type == "Sigmoid") return {Function::sigmoid};
  if (node.type == "Swish") return {Function::silu};
  return {node.type == "Tanh" ? Function::tanh : Function::relu};
}

/// ONNX keeps the variance of the population, where sailfin keeps an estimate from a sample.
void set_statistics(Builder& builder, const Node& node, const NormParameters& running,
                    const NormResults& batch, double count) {
  const double momentum = node.real("momentum", 0.9F);
  const std::array before{running.mean, running.variance};
  const std::array now{*batch.saved_mean,
                       builder.scaled(*batch.next_variance, (count - 1) / std::max(count, 1.0))};
  for (std::size_t i = 0; i < now.size(); ++i) {
    const auto set = [&](std::size_t output, const Tensor& value) {
      const DType type = builder.input(3 + i).desc().type;
      builder.set_output(output, builder.converted(value, type), builder.shape(3 + i));
    };
    set(1 + i, add(builder.graph, builder.scaled(*before[i], momentum),
                   builder.scaled(now[i], 1 - momentum)));
    if (node.writes(3 + i)) set(3 + i, i == 0 ? *batch.saved_mean : *batch.saved_inverse_std);
  }
}

/// That of the node's inputs together, if they agree.
Dims broadcast_shape(const Builder& builder, const Node& node) {
  Dims shape;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims own = builder.shape(i);
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    std::transform(
        own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(),
        [](std::int64_t extent, std::int64_t other) { return other == 1 ? extent : other; });
  }
  return shape;
}

/// An input, fit to be combined into that shape. Too many axes are broadcast one at a time.
Tensor operand(Builder& builder, std::size_t i, const Dims& shape) {
  Tensor x = builder.input(i);
  if (shape.size() <= most_axes) return x;
  const DType type = x.desc().type;
  Dims own = builder.shape(i);
  own.insert(own.begin(), shape.size() - own.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] == shape[axis]) continue;
    if (own[axis] != 1) reject("{} does not broadcast to {}", builder.shape(i), shape);
    x = builder.reshaped(x, around(own, axis));
    own[axis] = shape[axis];
    const TensorDesc wider{type, around(own, axis)};
    x = multiply(builder.graph, x, builder.number(1, type, wider.extents), wider);
  }
  return builder.reshaped(x, shape);
}

}  // namespace

void lower_arithmetic(Builder& builder, const Node& node) {
  const auto combine = node.type == "Mul" ? multiply : add;
  const Dims shape = broadcast_shape(builder, node);
  Tensor result = operand(builder, 0, shape);
  const DType type = result.desc().type;
  // A sum of several is rounded once.
  if (node.inputs.size() > 2) result = builder.converted(result, wide_type(type));
  for (std::size_t i = 1; i < node.inputs.size(); ++i)
    result = combine(builder.graph, result, operand(builder, i, shape), std::nullopt);
  builder.set_output(0, builder.converted(result, type), shape);
}

void lower_activation(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  if (const double alpha = node.real("alpha", 1); node.type == "Swish" && alpha != 1) {
    const Tensor gate = activate(builder.graph, builder.scaled(x, alpha), {Function::sigmoid});
    return builder.set_output(0, multiply(builder.graph, x, gate), builder.shape(0));
  }
  builder.set_output(0, activate(builder.graph, x, activation_of(builder, node)), builder.shape(0));
}

void lower_cast(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const DType type = node.outputs[0].type.value_or(x.desc().type);
  builder.set_output(0, builder.converted(x, type), builder.shape(0));
}

void lower_dropout(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const TensorDesc desc = x.desc();
  const Dims shape = builder.shape(0);
  const bool is_training = builder.scalar(2).value_or(0) != 0;
  const double ratio = is_training ? builder.scalar(1).value_or(0.5) : 0;
  if (ratio < 0 || ratio >= 1 || std::isnan(ratio))
    reject("ratio is {}; expected at least 0 and less than 1", ratio);

  // Before opset 10 the mask had the input's type.
  const bool has_byte_mask = node.writes(1) && node.version >= 10;
  if (node.writes(1) && !has_byte_mask)
    builder.set_output(1, builder.filled(1, desc.type, shape), shape);
  if (ratio == 0 && !has_byte_mask) return builder.set_output(0, x, shape);

  Dropout options{.p = ratio, .source = NoiseKind::seed, .name = node.name};
  DropoutLayouts layouts;
  if (has_byte_mask) {
    options.save = NoiseKind::mask_bytes;
    layouts.saved = uncopied(DType::u8, desc.extents);
  }
  const auto [y, mask] = dropout(builder.graph, x, builder.noise(), options, layouts);
  builder.set_output(0, y, shape);
  if (mask) builder.set_output(1, *mask, shape);
}

void lower_batch_norm(Builder& builder, const Node& node) {
  const TensorDesc given{builder.input(0).desc().type, builder.shape(0)};
  if (given.extents.empty()) reject("its input is a scalar; expected N, C and any other axes");
  // One axis is a batch with one channel. Without `spatial`, each position is a channel.
  Dims extents = given.extents;
  const bool is_spatial = node.integer("spatial", 1) != 0;
  if (extents.size() == 1 || !is_spatial)
    extents = {extents[0], count_of(std::span{given.extents}.subspan(1))};
  if (extents.size() > most_axes) extents = around(extents, 1);
  const Tensor x = builder.reshaped(builder.input(0), extents);

  const BatchNorm norm{
      .training = node.version >= 14 ? node.flag("training_mode") : node.outputs.size() > 1,
      .epsilon = node.real("epsilon", 1e-5F),
      .momentum = 1,
      .name = node.name};
  if (extents[1] == 0) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::size_t like = i == 0 ? 0 : 4 - i % 2;
      builder.set_output(i, builder.input(like), builder.shape(like));
    }
    return;
  }
  const auto parameter = [&](std::size_t i) {
    const Tensor row =
        is_spatial ? builder.input(i) : builder.reshaped(builder.input(i), {extents[1]});
    return builder.converted(row, wide_type(given.type));
  };
  const NormParameters parameters{parameter(1), parameter(2), parameter(3), parameter(4)};
  const NormResults results = batch_norm(builder.graph, x, parameters, norm);
  builder.set_output(0, results.y, given.extents);
  if (norm.training) {
    const std::int64_t count = extents[0] * count_of(std::span{extents}.subspan(2));
    set_statistics(builder, node, parameters, results, static_cast<double>(count));
  } else if (node.writes(1) || node.writes(2)) {
    reject("it has statistics among its outputs, but training_mode is 0");
  }
}

}  // namespace sailfin::onnx
