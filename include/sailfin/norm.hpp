// Group, instance, layer and RMS norm, and softmax, as nodes of a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sailfin/batch_norm.hpp"

namespace sailfin {

struct Norm {
  std::optional<Dims> axes{};  ///< Default: the last, or with groups all after the second.
  /// The channels of each group are normalized together too. Instance norm has one for each.
  std::optional<std::int64_t> groups{};
  bool rms = false;  ///< The mean is not subtracted.
  double epsilon = 1e-5;
  std::string name{};
};

struct Softmax {
  std::optional<std::int64_t> axis{};  ///< Default: the last.
  bool log = false;
};

namespace detail {

inline Graph::Node norm_node(Graph& graph, sailfin_kind kind, const Tensor& x,
                             const NormParameters& parameters, const Norm& settings) {
  if (parameters.variance) throw Error{Status::bad_argument, "norm: it takes no variance"};
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, settings.name);
  node.set_if_given(SAILFIN_NORM_AXES, settings.axes);
  node.set_if_given(SAILFIN_NORM_GROUPS, settings.groups);
  node.set_if_given(SAILFIN_NORM_RMS, settings.rms);
  node.set(SAILFIN_NORM_EPSILON, settings.epsilon);
  node.read(SAILFIN_NORM_X, x);
  node.read(SAILFIN_NORM_SCALE, parameters.scale);
  return node;
}

inline Graph::Node softmax_node(Graph& graph, sailfin_kind kind, const Softmax& settings) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_SOFTMAX_AXIS, settings.axis);
  node.set_if_given(SAILFIN_SOFTMAX_LOG, settings.log);
  return node;
}

}  // namespace detail

/// Any scale and bias broadcast to x, so an image's are [C, 1, 1]. RMS norm saves no mean.
inline NormResults norm(Graph& graph, const Tensor& x, const NormParameters& parameters = {},
                        const Norm& settings = {}, const std::optional<TensorDesc>& y = {}) {
  if (parameters.mean || parameters.inverse_std)
    throw Error{Status::bad_argument, "norm: it computes its statistics, so none can be given"};
  Graph::Node node = detail::norm_node(graph, SAILFIN_NORM_FORWARD, x, parameters, settings);
  node.read(SAILFIN_NORM_BIAS, parameters.bias);
  if (!settings.rms) node.write(SAILFIN_NORM_MEAN, "mean", std::nullopt);
  node.write(SAILFIN_NORM_INVERSE_STD, "inverse_std", std::nullopt);
  NormResults results{node.add_writing(SAILFIN_NORM_Y, "y", y)};
  if (!settings.rms) results.saved_mean = node.result(SAILFIN_NORM_MEAN);
  results.saved_inverse_std = node.result(SAILFIN_NORM_INVERSE_STD);
  return results;
}

/// It takes the saved mean and inverse_std. A bias is not read, but gives dbias its type and
/// extents.
inline NormGradients norm_backward(Graph& graph, const Tensor& dy, const Tensor& x,
                                   const NormParameters& parameters, const Norm& settings = {},
                                   const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::norm_node(graph, SAILFIN_NORM_BACKWARD, x, parameters, settings);
  node.read(SAILFIN_NORM_DY, dy);
  node.read(SAILFIN_NORM_MEAN, parameters.mean);
  node.read(SAILFIN_NORM_INVERSE_STD, parameters.inverse_std);
  std::optional<TensorDesc> dbias;
  if (parameters.bias)
    dbias = TensorDesc{parameters.bias->desc().type, parameters.bias->desc().extents};
  node.write(SAILFIN_NORM_DSCALE, "dscale", std::nullopt);
  node.write(SAILFIN_NORM_DBIAS, "dbias", dbias);
  return {node.add_writing(SAILFIN_NORM_DX, "dx", dx), node.result(SAILFIN_NORM_DSCALE),
          node.result(SAILFIN_NORM_DBIAS)};
}

inline Tensor softmax(Graph& graph, const Tensor& x, const Softmax& settings = {},
                      const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::softmax_node(graph, SAILFIN_SOFTMAX_FORWARD, settings);
  node.read(SAILFIN_SOFTMAX_X, x);
  return node.add_writing(SAILFIN_SOFTMAX_Y, "y", y);
}

inline Tensor softmax_backward(Graph& graph, const Tensor& dy, const Tensor& y,
                               const Softmax& settings = {},
                               const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::softmax_node(graph, SAILFIN_SOFTMAX_BACKWARD, settings);
  node.read(SAILFIN_SOFTMAX_DY, dy);
  node.read(SAILFIN_SOFTMAX_Y, y);
  return node.add_writing(SAILFIN_SOFTMAX_DX, "dx", dx);
}

}  // namespace sailfin
