// Convolution as an implicit GEMM, for NHWC tensors whose channels move in granules of 16 bytes.
//
//          M (rows)          N (columns)          K (depth)
//   fprop  y's pixels        filters              taps by channels
//   dgrad  a phase's pixels  channels             taps by filters
//   wgrad  taps by channels  filters              y's pixels
//
// With split-K, each split leaves partial sums in the workspace, which are added in a fixed order.
#pragma once

#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/convolution/remap.hpp"
#include "engines/gpu/kernels/convolution/gemm.hpp"

namespace sailfin::impl::gpu {

inline constexpr int64_t most_partial_bytes = 48 << 20;

inline int64_t granule_of(DType type) { return sf::granule_bytes / size_of(type); }

/// Gives the task the fastest units that can run it on this device.
Refusal take_best_units(const GpuInfo& gpu, ConvTask& task);

/// Whether its channels are adjacent, and every pixel starts a granule.
bool has_granules(const Operand& tensor);

/// The tensor itself if the task's units can read it, or else a packed copy.
Operand readable(Steps& steps, const ConvTask& task, const Operand& tensor);

/// Weights in the workspace as the task's groups want them: [filter][tap][channel], with
/// channels padded to the granule.
void use_packed_weights(ConvTask& task, Address packed);

/// Fprop or dgrad. The source and the weights must be readable; the result may have any strides.
Refusal add_fprop_dgrad_gemm(Steps& steps, const ConvTask& task, std::string_view variant);

/// Wgrad, as far as its partial sums: in the form of packed weights. If their address is the
/// weights' own, they are finished.
Refusal add_wgrad_gemm(Steps& steps, const ConvTask& task, std::string_view variant,
                       Partials& partials);

// The same two for each kind of unit.
Refusal add_hopper_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant);
Refusal add_hopper_wgrad(Steps& steps, const ConvTask& task, std::string_view variant,
                         Partials& partials);
Refusal add_tiled_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant);
Refusal add_tiled_wgrad(Steps& steps, const ConvTask& task, std::string_view variant,
                        Partials& partials);

/// Of one copy of wgrad's partial sums.
int64_t weight_sum_bytes(const ConvTask& task);

/// Cycles that adding up partial sums of this many bytes costs, both writing and reading them.
inline double summing_cycles(int64_t bytes) { return 4000 + static_cast<double>(bytes) / 1350; }

}  // namespace sailfin::impl::gpu
