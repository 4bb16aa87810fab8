// Graphs to test on: random ones, and the blocks that networks are made of.
#pragma once

#include "support/graph_cases.hpp"

namespace sailfin::testing {

GraphCase random_graph(Random& random, int operations, bool with_anchors = true,
                       bool with_norms = false);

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

/// The same in inference, with the norm as folding leaves it.
GraphCase folded_layer(const Layer& layer, bool norm_has_bias);

/// Convolution, plus a single element, and every other element of a vector.
GraphCase shifted_layer(const Layer& layer);

/// What a diffusion network adds to a convolution's result.
enum class Addend : std::uint8_t { none, residual, embedding };

/// Convolution, group norm and SiLU.
GraphCase group_norm_layer(const Layer& layer, std::int64_t groups, Addend addend = Addend::none);

/// The sum of so many layers' results.
GraphCase sum_of_branches(const Layer& layer, int count);

/// Fprop or dgrad, a residual, and an activation whose input may be an output too.
GraphCase activated_sum(const Layer& layer, bool is_backward, const Activation& activation,
                        bool keeps_sum);

/// Dgrad, the residual's gradient, ReLU's, and batch norm's.
GraphCase residual_layer_backward(const Layer& layer);

/// Two layers of convolution and ReLU, concatenated.
GraphCase branches(const Layer& layer);

/// Batch norm and ReLU, pooling, then a residual and hard swish.
GraphCase pooling_between_chains(const TensorDesc& x, PoolMode mode, bool is_global = false);

/// Average pooling's gradient, added to another.
GraphCase pooling_backward_into_chain(const TensorDesc& x);

/// A bias along the last axis, dropout, and a residual.
GraphCase dropout_between_chains(const TensorDesc& x, const Dims& noise_shape = {});

/// Casts of that many inputs of many sizes, as of a network's weights.
GraphCase casts(int count, DType from, DType to);

/// Batch norm and ReLU in training, forward and backward.
GraphCase normalization(const TensorDesc& x);

/// With a chain before dropout, one after it, both or neither.
void expect_dropout_in_place(const Handle& handle);

/// On values whose mean is ten thousand times their spread.
void expect_accurate_statistics(const Handle& handle, const TensorDesc& x);
/// Likewise, where a convolution with a large bias must take them.
void expect_accurate_statistics_after(const Handle& handle, DType type,
                                      const PlanOptions& options = {});

}  // namespace sailfin::testing
