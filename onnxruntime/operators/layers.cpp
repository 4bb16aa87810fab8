// Batch norm, dropout and the dense layer.
#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/batch_norm.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/dropout.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX keeps the variance of the population, where sailfin keeps an estimate from a sample.
void set_statistics(Builder& builder, const Node& node, const NormParameters& running,
                    const NormResults& batch, double count) {
  Graph& graph = builder.graph;
  const double momentum = node.real("momentum");
  const auto next = [&](const Tensor& before, const Tensor& now) {
    return add(graph, multiply(graph, before, momentum), multiply(graph, now, 1 - momentum));
  };
  const Tensor variance = multiply(graph, *batch.next_variance, (count - 1) / std::max(count, 1.0));
  builder.set_output(1, next(*running.mean, *batch.saved_mean), builder.shape(3));
  builder.set_output(2, next(*running.variance, variance), builder.shape(4));
  builder.set_output(3, *batch.saved_mean, builder.shape(3));
  builder.set_output(4, *batch.saved_inverse_std, builder.shape(4));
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
      .epsilon = node.real("epsilon"),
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
    builder.set_output(1, add(builder.graph, builder.zeros(desc.type, shape), 1), shape);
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

/// With the axis that the product sums over last.
Tensor matrix(Builder& builder, std::size_t i, bool is_transposed) {
  Dims shape = builder.shape(i);
  // ONNX Runtime takes a vector A for a row.
  if (i == 0 && shape.size() == 1) shape.insert(shape.begin(), 1);
  if (shape.size() != 2)
    reject("{} has rank {}; expected a matrix", i == 0 ? "A" : "B", shape.size());
  const Tensor x = builder.reshaped(builder.input(i), shape);
  return is_transposed ? permute(builder.graph, x, {1, 0}) : x;
}

void lower_gemm(Builder& builder, const Node& node) {
  const double alpha = node.real("alpha");
  const double beta = node.real("beta");
  const Tensor given = matrix(builder, 0, node.flag("transA"));
  const DType type = given.desc().type;
  // The product may be too large for f16 until it is scaled.
  const DType wide = type == DType::f16 && alpha != 1 ? DType::f32 : type;
  const Tensor a = builder.converted(given, wide);
  const Tensor b = builder.converted(matrix(builder, 1, !node.flag("transB")), wide);
  const TensorDesc left = a.desc();
  const TensorDesc right = b.desc();
  const std::int64_t rows = left.extents[0];
  const std::int64_t depth = left.extents[1];
  const std::int64_t columns = right.extents[0];
  if (right.extents[1] != depth)
    reject("A has {} columns, but B has {} rows", depth, right.extents[1]);

  std::optional<Tensor> c = beta == 0 ? std::nullopt : builder.optional_input(2);
  const TensorDesc result{left.type, {rows, columns}};
  const auto product = [&] {
    if (right.elements() == 0) return builder.zeros(left.type, result.extents);
    std::optional<Tensor> bias;
    if (c && alpha == 1 && beta == 1 && c->desc().extents == Dims{columns}) std::swap(bias, c);
    const Tensor y =
        conv_fprop(builder.graph, builder.reshaped(a, {rows, depth, 1}),
                   builder.reshaped(b, {columns, depth, 1}), {.name = node.name}, bias);
    return builder.reshaped(y, result.extents);
  };
  Tensor y = product();
  if (alpha != 1) y = multiply(builder.graph, y, alpha);
  if (c) y = add(builder.graph, y, beta == 1 ? *c : multiply(builder.graph, *c, beta), result);
  builder.set_output(0, y);
}

}  // namespace

std::vector<Operator> layer_operators() {
  using enum Weight;
  const std::vector<Attribute> norm{
      {"epsilon", nullptr, 0}, {"momentum"}, {"spatial"}, {"training_mode"}};
  return {
      {"BatchNormalization", 7, 15, lower_batch_norm, norm, heavy},
      {"Dropout", 7, 22, lower_dropout, {{"seed"}}, heavy, 1},
      {"Gemm", 7, 13, lower_gemm, {{"alpha"}, {"beta"}, {"transA"}, {"transB"}}, heavy},
  };
}

}  // namespace sailfin::onnx
