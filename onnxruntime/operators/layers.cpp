// Batch norm, dropout and matrix products.
#include <cmath>

#include "operators/operators.hpp"
#include "operators/quantized.hpp"
#include "sailfin/batch_norm.hpp"
#include "sailfin/dropout.hpp"
#include "sailfin/matmul.hpp"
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
  if (lower_int8_product(builder, node)) return;
  const double alpha = node.real("alpha");
  const double beta = node.real("beta");
  const Tensor given = matrix(builder, 0, node.flag("transA"));
  const DType type = given.desc().type;
  // The product may be too large for f16 until it is scaled.
  const DType wide = type == DType::f16 && alpha != 1 ? DType::f32 : type;
  const Tensor a = builder.converted(given, wide);
  const Tensor b = builder.converted(matrix(builder, 1, node.flag("transB")), wide);
  const TensorDesc result{wide, {a.desc().extents[0], b.desc().extents[1]}};
  std::optional<Tensor> c = beta == 0 ? std::nullopt : builder.optional_input(2);
  std::optional<Tensor> bias;
  if (c && alpha == 1 && beta == 1 && c->desc().extents == Dims{result.extents[1]})
    std::swap(bias, c);
  Tensor y = matmul(builder.graph, a, b, bias);
  if (alpha != 1) y = multiply(builder.graph, y, alpha);
  if (c) y = add(builder.graph, y, beta == 1 ? *c : multiply(builder.graph, *c, beta), result);
  builder.set_output(0, y);
}

void lower_matmul(Builder& builder, const Node& node) {
  if (lower_int8_product(builder, node)) return;
  Dims a = builder.shape(0);
  Dims b = builder.shape(1);
  if (a.empty() || b.empty())
    reject("its inputs have shapes {} and {}; neither may be a scalar", a, b);
  // A vector is a row on the left and a column on the right, and the result lacks that axis.
  Dims ends;
  a.size() > 1 ? ends.push_back(a.end()[-2]) : void(a.insert(a.begin(), 1));
  b.size() > 1 ? ends.push_back(b.back()) : b.push_back(1);
  Dims shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  const auto matrices = [&](std::size_t i, const Dims& own) {
    if (own.size() == 2 || shape.size() + 2 <= most_axes)
      return builder.reshaped(builder.input(i), own);
    // Too many axes are taken as one.
    Dims all = shape;
    all.insert(all.end(), own.end() - 2, own.end());
    return builder.reshaped(operand(builder, i, all), {count_of(shape), own.end()[-2], own.back()});
  };
  const Tensor left = matrices(0, a);
  const Tensor y = matmul(builder.graph, left, matrices(1, b));
  shape.insert(shape.end(), ends.begin(), ends.end());
  builder.set_output(0, y, shape);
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
      {"MatMul", 1, 13, lower_matmul, {}, spare},
  };
}

}  // namespace sailfin::onnx
