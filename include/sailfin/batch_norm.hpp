// Batch normalization, as nodes of a graph.
#pragma once

#include <optional>
#include <string>

#include "sailfin/graph.hpp"

namespace sailfin {

struct BatchNorm {
  bool training = false;  ///< Normalize with the batch's own statistics.
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< The batch's weight in the next running statistics.
  std::string name{};
};

/// For batch norm, each is [C], in x's type or in f32 when that has 16 bits.
///
/// Training's forward takes the running mean and variance, or neither. Everything else takes the
/// mean, and either the variance or the inverse_std; training's backward takes the saved ones.
struct NormParameters {
  std::optional<Tensor> scale{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> mean{};
  std::optional<Tensor> variance{};
  std::optional<Tensor> inverse_std{};
};

struct NormResults {
  Tensor y;
  // In training:
  std::optional<Tensor> saved_mean{};
  std::optional<Tensor> saved_inverse_std{};
  // With running statistics too, whose pointers these may be bound to:
  std::optional<Tensor> next_mean{};
  std::optional<Tensor> next_variance{};
};

/// Those that are neither outputs nor used cost nothing.
struct NormGradients {
  Tensor dx;
  Tensor dscale;
  Tensor dbias;
};

namespace detail {

inline Graph::Node norm_node(Graph& graph, sailfin_kind kind, const Tensor& x,
                             const NormParameters& parameters, const BatchNorm& norm) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, norm.name);
  node.set_if_given(SAILFIN_BATCH_NORM_TRAINING, norm.training);
  node.set(SAILFIN_BATCH_NORM_EPSILON, norm.epsilon);
  node.read(SAILFIN_BATCH_NORM_X, x);
  node.read(SAILFIN_BATCH_NORM_SCALE, parameters.scale);
  node.read(SAILFIN_BATCH_NORM_MEAN, parameters.mean);
  node.read(SAILFIN_BATCH_NORM_VARIANCE, parameters.variance);
  node.read(SAILFIN_BATCH_NORM_INVERSE_STD, parameters.inverse_std);
  return node;
}

}  // namespace detail

inline NormResults batch_norm(Graph& graph, const Tensor& x, const NormParameters& parameters,
                              const BatchNorm& norm = {}, const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::norm_node(graph, SAILFIN_BATCH_NORM_FORWARD, x, parameters, norm);
  node.read(SAILFIN_BATCH_NORM_BIAS, parameters.bias);
  const bool tracks = norm.training && parameters.mean && parameters.variance;
  if (norm.training) {
    node.write(SAILFIN_BATCH_NORM_SAVED_MEAN, "saved_mean", std::nullopt);
    node.write(SAILFIN_BATCH_NORM_SAVED_INVERSE_STD, "saved_inverse_std", std::nullopt);
  }
  if (tracks) {
    node.set(SAILFIN_BATCH_NORM_MOMENTUM, norm.momentum);
    node.write(SAILFIN_BATCH_NORM_NEXT_MEAN, "next_mean", parameters.mean->desc());
    node.write(SAILFIN_BATCH_NORM_NEXT_VARIANCE, "next_variance", parameters.variance->desc());
  }
  NormResults results{node.add_writing(SAILFIN_BATCH_NORM_Y, "y", y)};
  if (norm.training) {
    results.saved_mean = node.result(SAILFIN_BATCH_NORM_SAVED_MEAN);
    results.saved_inverse_std = node.result(SAILFIN_BATCH_NORM_SAVED_INVERSE_STD);
  }
  if (tracks) {
    results.next_mean = node.result(SAILFIN_BATCH_NORM_NEXT_MEAN);
    results.next_variance = node.result(SAILFIN_BATCH_NORM_NEXT_VARIANCE);
  }
  return results;
}

/// It needs no bias, and ignores one.
inline NormGradients batch_norm_backward(Graph& graph, const Tensor& dy, const Tensor& x,
                                         const NormParameters& parameters,
                                         const BatchNorm& norm = {},
                                         const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::norm_node(graph, SAILFIN_BATCH_NORM_BACKWARD, x, parameters, norm);
  node.read(SAILFIN_BATCH_NORM_DY, dy);
  node.write(SAILFIN_BATCH_NORM_DSCALE, "dscale", std::nullopt);
  node.write(SAILFIN_BATCH_NORM_DBIAS, "dbias", std::nullopt);
  return {node.add_writing(SAILFIN_BATCH_NORM_DX, "dx", dx), node.result(SAILFIN_BATCH_NORM_DSCALE),
          node.result(SAILFIN_BATCH_NORM_DBIAS)};
}

}  // namespace sailfin
