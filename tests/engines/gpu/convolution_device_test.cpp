// Convolution on a real device, with each family of kernels forced in turn.
#include <gtest/gtest.h>

#include "engines/gpu/convolution_suite.hpp"
#include "runtime/cuda/cuda.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

class GpuConvolution : public ::testing::Test {
 protected:
  void SetUp() override { SAILFIN_NEED_GPU(); }

  static void check(const std::string& kernel, const ConvolutionKnobs& knobs, int count) {
    const auto gpu = impl::open_cuda_device(0);
    ConvolutionSuite{kernel, knobs, count, gpu->info()}.check(Handle{Device::cuda()}, *gpu);
  }
};

class GpuHopperConvolution : public GpuConvolution {
 protected:
  void SetUp() override {
    SAILFIN_NEED_GPU();
    if (Handle{Device::cuda()}.architecture() != "sm_90a") GTEST_SKIP() << "it needs a Hopper GPU";
  }
};

TEST_F(GpuConvolution, AnyProblem) { check("", {}, 25); }
TEST_F(GpuConvolution, General) { check("conv_general", {}, 25); }
TEST_F(GpuConvolution, Depthwise) { check("conv_depthwise", depthwise_knobs(), 20); }

TEST_F(GpuHopperConvolution, Dense) { check("conv_hopper", dense_knobs(), 20); }
TEST_F(GpuHopperConvolution, Grouped) { check("conv_hopper", grouped_knobs(), 15); }
TEST_F(GpuHopperConvolution, Stems) { check("conv_stem", stem_knobs(), 15); }

TEST_F(GpuHopperConvolution, EveryHeightOfTile) {
  for (const char* rows : {"128", "192", "256", "384"}) {
    check(std::string{"conv_hopper<"} + rows + "x", dense_knobs(), 5);
  }
}

TEST_F(GpuHopperConvolution, DiagonalGroups) {
  for (const std::int64_t width : {4, 16}) {
    ConvolutionKnobs knobs = grouped_knobs();
    knobs.groups = {16, 21};
    knobs.group_channels = knobs.group_filters = {width};
    check("conv_hopper", knobs, 4);
  }
}

TEST_F(GpuHopperConvolution, BlocksTakeSeveralTiles) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.batches = {5};
  knobs.group_channels = knobs.group_filters = {16, 72};
  knobs.positions = 40000;
  check("conv_hopper", knobs, 3);
}

}  // namespace
}  // namespace sailfin::testing
