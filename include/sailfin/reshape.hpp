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

}  // namespace sailfin
