// Graphs to test on: random ones, and the blocks that networks are made of.
#pragma once

#include "support/graph_cases.hpp"

namespace sailfin::testing {

GraphCase random_graph(Random& random, int operations, bool with_anchors = true);

struct Layer {
  DType type = DType::bf16;
  Dims x{2, 16, 6, 6};  ///< Channels-last.
  std::int64_t filters = 16;
  std::int64_t window = 3;
  std::int64_t stride = 1;
  std::int64_t groups = 1;
  bool bias = false;
};

/// Convolution, batch norm, a residual and ReLU.
GraphCase residual_layer(const Layer& layer, bool training);

/// Dgrad, the residual's gradient, ReLU's, and batch norm's.
GraphCase residual_layer_backward(const Layer& layer);

/// Two layers of convolution and ReLU, concatenated.
GraphCase branches(const Layer& layer);

/// Batch norm and ReLU in training, forward and backward.
GraphCase normalization(const TensorDesc& x);

/// On values whose mean is ten thousand times their spread.
void expect_accurate_statistics(const Handle& handle, const TensorDesc& x);

}  // namespace sailfin::testing
