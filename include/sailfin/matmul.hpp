// Matrix products, as nodes of a graph.
#pragma once

#include <optional>

#include "sailfin/graph.hpp"

namespace sailfin {

/// a is [..., M, K], b is [..., K, N] and the bias is [N]. Leading axes broadcast as in NumPy. For
/// a transposed operand, permute it, which copies nothing.
inline Tensor matmul(Graph& graph, const Tensor& a, const Tensor& b,
                     const std::optional<Tensor>& bias = {},
                     const std::optional<TensorDesc>& y = {}) {
  Graph::Node node{graph, SAILFIN_MATMUL};
  node.read(SAILFIN_MATMUL_A, a);
  node.read(SAILFIN_MATMUL_B, b);
  node.read(SAILFIN_MATMUL_BIAS, bias);
  return node.add_writing(SAILFIN_MATMUL_Y, "y", y);
}

}  // namespace sailfin
