// The portable convolution kernels, run on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/convolution_suite.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

class EmulatedConvolution : public ::testing::TestWithParam<int> {
 protected:
  static void check(const char* kernel, const ConvolutionKnobs& knobs, int count) {
    impl::GpuInfo info = h100_info();
    // Small problems then fill the device, as large ones do a real one.
    if (GetParam() == 64) info.multiprocessors = 1;
    const auto gpu = std::make_shared<EmulatedGpu>(GetParam(), info);
    ConvolutionSuite{forcing(kernel), knobs, count, gpu->info(),
                     static_cast<std::uint64_t>(GetParam())}
        .check(handle_for(gpu), *gpu);
  }
};

TEST_P(EmulatedConvolution, General) { check("conv_general", {}, 12); }
TEST_P(EmulatedConvolution, Depthwise) { check("conv_depthwise", depthwise_knobs(), 3); }

TEST_P(EmulatedConvolution, DepthwisePlanes) {
  check("conv_depthwise<planes", planar_depthwise_knobs(GetParam() == 64 ? 2 : 4), 3);
}

TEST_P(EmulatedConvolution, DepthwiseShortRows) {
  check(GetParam() == 32 ? "conv_depthwise<16" : "conv_depthwise<pixels",
        short_row_depthwise_knobs(), 2);
}

TEST_P(EmulatedConvolution, StagedDepthwisePlanes) {
  check("conv_depthwise<staged", staged_depthwise_knobs(), 4);
}

TEST_P(EmulatedConvolution, GroupsInPlanes) { check("conv_planes", planar_group_knobs(), 5); }

TEST_P(EmulatedConvolution, Patches) {
  check("conv_patches", in_types(patch_knobs(GetParam() == 64 ? 3 : 4), {DType::f32}), 2);
}

TEST_P(EmulatedConvolution, Tiled) {
  const DType type = GetParam() == 64 ? DType::bf16 : DType::f32;
  check("conv_tiled",
        {.types = {type},
         .group_channels = {3, 8, 17, 72},
         .group_filters = {2, 8, 72},
         .positions = 60},
        8);
}

INSTANTIATE_TEST_SUITE_P(Lanes, EmulatedConvolution, ::testing::Values(32, 64),
                         ::testing::PrintToStringParamName());

/// Tensor cores need warps of 32.
class EmulatedGroups : public ::testing::TestWithParam<int> {
 protected:
  static void check(const std::string& kernel, const ConvolutionKnobs& knobs, int count) {
    impl::GpuInfo info = h100_info();
    // A block then takes enough pixels to go round its ring.
    info.multiprocessors = 1;
    const auto gpu = std::make_shared<EmulatedGpu>(32, info);
    ConvolutionSuite{forcing(kernel, true), knobs, count, gpu->info(),
                     static_cast<std::uint64_t>(GetParam())}
        .check(handle_for(gpu), *gpu);
  }
};

TEST_P(EmulatedGroups, AnyLayout) { check("conv_groups", narrow_group_knobs(GetParam()), 2); }

TEST_P(EmulatedGroups, Tf32) {
  check("conv_groups", in_types(narrow_group_knobs(GetParam() / 2), {DType::f32}), 2);
}

TEST_P(EmulatedGroups, ManySmallImages) {
  ConvolutionKnobs knobs = narrow_group_knobs(GetParam());
  knobs.batches = {70};
  knobs.positions = 50;
  check("conv_groups<32", knobs, 1);
}

TEST(EmulatedGroupRing, HasRoomForAShareThatStartsWithinASector) {
  impl::GpuInfo info = h100_info();
  info.multiprocessors = 16;
  const ConvolutionCase problem{.x = TensorDesc::channels_last(DType::f16, {8, 64, 35, 35}),
                                .w = TensorDesc::channels_last(DType::f16, {64, 4, 3, 3}),
                                .convolution = {.pad = {1, 1}, .groups = 16}};
  expect_matches_reference(handle_for(std::make_shared<EmulatedGpu>(32, info)), problem,
                           forcing("conv_groups<64"));
}

TEST(EmulatedGroupParts, KeepMoreBitsThanTf32) {
  const Handle handle = handle_for(std::make_shared<EmulatedGpu>(32, h100_info()));
  for (const auto direction : {ConvDirection::fprop, ConvDirection::wgrad}) {
    const ConvolutionCase problem{.direction = direction,
                                  .x = {DType::f32, {2, 16, 6, 6}},
                                  .w = {DType::f32, {16, 4, 3, 3}},
                                  .convolution = {.pad = {1, 1}, .groups = 4},
                                  .exact = false};
    // Sums reach about 8, where TF32 would be out by 1e-3 and one bf16 part by 3e-2.
    EXPECT_THAT(convolution_results(handle, problem, forcing("conv_groups", true)),
                ::testing::Pointwise(::testing::DoubleNear(5e-4),
                                     convolution_results(Handle{Device::cpu()}, problem)));
  }
}

INSTANTIATE_TEST_SUITE_P(Width, EmulatedGroups, ::testing::Values(2, 6, 16, 24, 32),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
