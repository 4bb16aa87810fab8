// Padding and cropping, as nodes of a graph.
#pragma once

#include <optional>
#include <string>

#include "sailfin/graph.hpp"

namespace sailfin {

/// Lists hold an amount for each of x's axes. A negative one crops.
struct Padding {
  Dims before{};  ///< Default: 0.
  Dims after{};   ///< Default: before.
  Border border = Border::constant;
  std::optional<double> value{};  ///< The constant. Default: 0.
  /// The border is made from all of x. Otherwise, from what cropping leaves.
  bool crop_last = false;
  std::string name{};
};

namespace detail {

inline Graph::Node padding_node(Graph& graph, sailfin_kind kind, const Padding& padding) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, padding.name);
  node.set_if_given(SAILFIN_PADDING_BEFORE, padding.before);
  node.set_if_given(SAILFIN_PADDING_AFTER, padding.after);
  node.set(SAILFIN_PADDING_BORDER, padding.border);
  node.set_if_given(SAILFIN_PADDING_VALUE, padding.value);
  node.set_if_given(SAILFIN_PADDING_CROP_LAST, padding.crop_last);
  return node;
}

}  // namespace detail

/// Returns y.
inline Tensor pad(Graph& graph, const Tensor& x, const Padding& padding,
                  const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::padding_node(graph, SAILFIN_PADDING_FORWARD, padding);
  node.read(SAILFIN_PADDING_X, x);
  node.write(SAILFIN_PADDING_Y, "y", y);
  node.add();
  return node.result(SAILFIN_PADDING_Y);
}

/// Returns dx. The settings are those of the forward pass.
inline Tensor pad_backward(Graph& graph, const Tensor& dy, const Padding& padding,
                           const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::padding_node(graph, SAILFIN_PADDING_BACKWARD, padding);
  node.read(SAILFIN_PADDING_DY, dy);
  node.write(SAILFIN_PADDING_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_PADDING_DX);
}

}  // namespace sailfin
