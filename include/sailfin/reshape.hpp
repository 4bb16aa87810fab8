#pragma once

#include <utility>

#include "sailfin/graph.hpp"

namespace sailfin {

/// x's elements, counted in row-major order, under other extents. Nothing is copied if the result
/// is virtual and strides can say where its elements are.
inline Tensor reshape(Graph& graph, const Tensor& x, const TensorDesc& y) {
  Graph::Node node{graph, SAILFIN_RESHAPE};
  node.read(SAILFIN_RESHAPE_X, x);
  return node.add_writing(SAILFIN_RESHAPE_Y, "y", y);
}

/// Axis i of the result is axis axes[i] of x. Nothing is copied if the result is virtual.
inline Tensor permute(Graph& graph, const Tensor& x, const Dims& axes,
                      const std::optional<TensorDesc>& y = {}) {
  Graph::Node node{graph, SAILFIN_PERMUTATION};
  node.set(SAILFIN_PERMUTATION_AXES, axes);
  node.read(SAILFIN_PERMUTATION_X, x);
  return node.add_writing(SAILFIN_PERMUTATION_Y, "y", y);
}

}  // namespace sailfin
