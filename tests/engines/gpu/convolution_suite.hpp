// The convolutions that each family of GPU kernels is tested on.
#pragma once

#include <string>
#include <vector>

#include "runtime/gpu.hpp"
#include "support/convolution_cases.hpp"

namespace sailfin::testing {

class ConvolutionSuite {
 public:
  /// `count` random problems in each direction that the kernel takes on this device.
  ConvolutionSuite(std::string kernel, const ConvolutionKnobs& knobs, int count,
                   const impl::GpuInfo& gpu, std::uint64_t seed = 1);

  [[nodiscard]] std::vector<impl::KernelRequest> kernels() const;

  /// Against the reference, then for the same bits twice.
  void check(const Handle& handle, impl::Gpu& gpu) const;

 private:
  PlanOptions options_;
  impl::GpuInfo gpu_;
  std::vector<ConvolutionCase> cases_;
};

ConvolutionKnobs depthwise_knobs();
ConvolutionKnobs stem_knobs();
ConvolutionKnobs dense_knobs();
ConvolutionKnobs grouped_knobs();

}  // namespace sailfin::testing
