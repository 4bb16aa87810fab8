// The kernels that convolution chooses, compiled for GPUs that are not here.
#include "emulation/recording_gpu.hpp"
#include "engines/gpu/convolution_suite.hpp"
#include "support/gpu_handles.hpp"
#include "support/offline_compilers.hpp"

namespace sailfin::testing {
namespace {

void expect_compiles(const char* kernel, const ConvolutionKnobs& knobs, int count) {
  const ConvolutionSuite suite{kernel, knobs, count, h100_info()};
  expect_in_registers(compile_with_nvrtc(suite.kernels(), "sm_90a"));
}

TEST(CompiledConvolution, WithNvrtc) {
  if (const auto why = nvrtc_missing()) GTEST_SKIP() << *why;
  expect_compiles("conv_hopper", dense_knobs(), 3);
  expect_compiles("conv_stem", stem_knobs(), 1);
  expect_compiles("conv_depthwise", depthwise_knobs(), 2);
  expect_compiles("conv_general", {}, 1);
}

TEST(CompiledConvolution, WithHiprtc) {
  if (const auto why = hiprtc_missing()) GTEST_SKIP() << *why;
  impl::GpuInfo info = h100_info();
  info.architecture = "gfx942";
  for (const char* kernel : {"conv_depthwise", "conv_general"}) {
    const ConvolutionSuite suite{kernel, depthwise_knobs(), 1, info};
    EXPECT_FALSE(compile_with_hiprtc(suite.kernels(), "gfx942").empty());
  }
}

}  // namespace
}  // namespace sailfin::testing
