// The convolution kernels. Each adds its launches, or returns why it cannot run the task.
#pragma once

#include "engines/gpu/convolution/task.hpp"

namespace sailfin::impl::gpu {

using Refusal = std::string_view;  ///< Static text; empty if there is none.

inline constexpr Refusal too_slow = "another family is faster";

/// `variant` is the start of the only variants that are wanted.
using ConvFamily = Refusal (*)(Steps& steps, ConvTask task, std::string_view variant);

/// Small pointwise layers in one launch, which also sums any bias gradient.
Refusal add_skinny(Steps& steps, ConvTask task, std::string_view variant);
/// Images of a few channels, folded into pixels that suit a GEMM.
Refusal add_stem(Steps& steps, ConvTask task, std::string_view variant);
/// Space to depth, for large strides and for windows as large as the image.
Refusal add_patches(Steps& steps, ConvTask task, std::string_view variant);
/// A copy of every window, for a few channels that fill little of a granule.
Refusal add_im2col(Steps& steps, ConvTask task, std::string_view variant);
/// A GEMM over channels alone and a sum of overlapping windows, for a few result channels.
Refusal add_col2im(Steps& steps, ConvTask task, std::string_view variant);
/// Copies in which each group is whole granules.
Refusal add_padded_groups(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_depthwise(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_groups(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_planes(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_hopper(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_mma(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_tiled(Steps& steps, ConvTask task, std::string_view variant);
Refusal add_general(Steps& steps, ConvTask task, std::string_view variant);

/// Fprop or dgrad whose source holds products already. The weights' strides say how far apart those
/// of taps and result channels lie, and the source's channels are copies to be added up.
void add_overlap_sums(Steps& steps, const ConvTask& task, int64_t group_step);

void add_bias_gradient(Steps& steps, const ConvTask& task, const Operand& gradient);

/// Runs the family, and for wgrad any bias gradient.
Offer offer_convolution(const Problem& problem, ConvFamily family);

}  // namespace sailfin::impl::gpu
