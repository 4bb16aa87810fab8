// Operations on each element by itself, as nodes of a graph. Inputs broadcast as in NumPy and may
// mix floating-point types. Unless described, a result has their widest type and is laid out like
// the largest of them.
#pragma once

#include <optional>

#include "sailfin/graph.hpp"

namespace sailfin {

struct Activation {
  Function function = Function::relu;
  std::optional<double> low{};    ///< For clip. Default: none.
  std::optional<double> high{};   ///< For clip. Default: none.
  std::optional<double> slope{};  ///< For leaky ReLU. Default: 0.01.
};

namespace detail {

inline Graph::Node pointwise_node(Graph& graph, sailfin_kind kind, const Activation& activation) {
  Graph::Node node{graph, kind};
  node.set(SAILFIN_POINTWISE_FUNCTION, activation.function);
  node.set_if_given(SAILFIN_POINTWISE_LOW, activation.low);
  node.set_if_given(SAILFIN_POINTWISE_HIGH, activation.high);
  node.set_if_given(SAILFIN_POINTWISE_SLOPE, activation.slope);
  return node;
}

inline Tensor pointwise(Graph& graph, const Activation& activation, const Tensor& x,
                        const std::optional<Tensor>& other, const std::optional<TensorDesc>& y) {
  Graph::Node node = pointwise_node(graph, SAILFIN_POINTWISE_FORWARD, activation);
  node.read(SAILFIN_POINTWISE_X, x);
  node.read(SAILFIN_POINTWISE_OTHER, other);
  return node.add_writing(SAILFIN_POINTWISE_Y, "y", y);
}

}  // namespace detail

inline Tensor add(Graph& graph, const Tensor& x, const Tensor& other,
                  const std::optional<TensorDesc>& y = {}) {
  return detail::pointwise(graph, {Function::add}, x, other, y);
}

inline Tensor multiply(Graph& graph, const Tensor& x, const Tensor& other,
                       const std::optional<TensorDesc>& y = {}) {
  return detail::pointwise(graph, {Function::multiply}, x, other, y);
}

/// To another type, another layout, or both.
inline Tensor cast(Graph& graph, const Tensor& x, const TensorDesc& y) {
  return detail::pointwise(graph, {Function::cast}, x, std::nullopt, y);
}

inline Tensor cast(Graph& graph, const Tensor& x, DType type) {
  TensorDesc y = x.desc().packed();
  y.type = type;
  return cast(graph, x, y);
}

inline Tensor activate(Graph& graph, const Tensor& x, const Activation& activation,
                       const std::optional<TensorDesc>& y = {}) {
  return detail::pointwise(graph, activation, x, std::nullopt, y);
}

/// Returns dx. `at` is y for sigmoid and tanh, x or y for ReLU and clip, and otherwise x.
inline Tensor activate_backward(Graph& graph, const Tensor& dy, const Tensor& at,
                                const Activation& activation,
                                const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::pointwise_node(graph, SAILFIN_POINTWISE_BACKWARD, activation);
  node.read(SAILFIN_POINTWISE_DY, dy);
  node.read(SAILFIN_POINTWISE_AT, at);
  return node.add_writing(SAILFIN_POINTWISE_DX, "dx", dx);
}

/// The gradient of a broadcast: sums x over the axes that y lacks, or where its extent is 1.
inline Tensor sum_to(Graph& graph, const Tensor& x, const TensorDesc& y) {
  Graph::Node node{graph, SAILFIN_SUM};
  node.read(SAILFIN_SUM_X, x);
  return node.add_writing(SAILFIN_SUM_Y, "y", y);
}

}  // namespace sailfin
