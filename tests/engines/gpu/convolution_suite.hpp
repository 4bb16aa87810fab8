// The convolutions that each family of GPU kernels is tested on.
#pragma once

#include <string>
#include <vector>

#include "runtime/gpu.hpp"
#include "support/convolution_cases.hpp"

namespace sailfin::testing {

class ConvolutionSuite {
 public:
  /// `count` random problems in each direction that the options let run on this device.
  ConvolutionSuite(PlanOptions options, const ConvolutionKnobs& knobs, int count,
                   const impl::GpuInfo& gpu, std::uint64_t seed = 1);

  [[nodiscard]] std::vector<impl::KernelRequest> kernels() const;

  /// Against the reference, also with NaN and infinity planted, then for the same bits twice.
  void check(const Handle& handle, impl::Gpu& gpu) const;

 private:
  PlanOptions options_;
  impl::GpuInfo gpu_;
  std::vector<ConvolutionCase> cases_;
};

ConvolutionKnobs depthwise_knobs();
ConvolutionKnobs planar_depthwise_knobs(std::int64_t width_multiple);
ConvolutionKnobs short_row_depthwise_knobs();
ConvolutionKnobs staged_depthwise_knobs();
ConvolutionKnobs planar_pointwise_knobs();
ConvolutionKnobs stem_knobs();
ConvolutionKnobs patch_knobs(std::int64_t side);
ConvolutionKnobs dense_knobs();
ConvolutionKnobs grouped_knobs();
ConvolutionKnobs planar_group_knobs();
ConvolutionKnobs narrow_group_knobs(std::int64_t width);

inline ConvolutionKnobs in_types(ConvolutionKnobs knobs, std::vector<DType> types) {
  knobs.types = std::move(types);
  return knobs;
}

inline PlanOptions forcing(std::string kernel, bool tf32 = false) {
  return {.kernel = std::move(kernel), .allow_tf32 = tf32};
}

}  // namespace sailfin::testing
