// Convolution on a real device, with each family of kernels forced in turn.
#include <gtest/gtest.h>

#include "engines/gpu/convolution_suite.hpp"
#include "runtime/cuda/cuda.hpp"
#include "support/convolution_laws.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

class GpuConvolution : public ::testing::Test {
 protected:
  void SetUp() override { SAILFIN_NEED_GPU(); }

  static void check(const std::string& kernel, const ConvolutionKnobs& knobs, int count,
                    bool tf32 = false) {
    const auto gpu = impl::open_cuda_device(0);
    ConvolutionSuite{forcing(kernel, tf32), knobs, count, gpu->info()}.check(Handle{Device::cuda()},
                                                                             *gpu);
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
TEST_F(GpuConvolution, PassesTheOnnxEdgeCases) { expect_onnx_edges_pass(Handle{Device::cuda()}); }

TEST_F(GpuConvolution, DepthwisePlanes) {
  for (const int run : {1, 2, 4})
    check("conv_depthwise<planes" + std::to_string(run), planar_depthwise_knobs(run), 8);
}

TEST_F(GpuConvolution, StagedDepthwisePlanes) {
  check("conv_depthwise<staged", staged_depthwise_knobs(), 15);
}

TEST_F(GpuConvolution, GroupsInPlanes) { check("conv_planes", planar_group_knobs(), 30); }

TEST_F(GpuConvolution, BlocksInPlanesTakeSeveralTurns) {
  ConvolutionKnobs knobs = staged_depthwise_knobs();
  knobs.batches = {200};
  knobs.groups = {250};
  check("conv_depthwise<staged", knobs, 2);
  knobs.groups = {211};
  knobs.positions = 100;
  knobs.group_channels = knobs.group_filters = {2};
  check("conv_planes", knobs, 2);
}

TEST_F(GpuConvolution, Tiled) {
  for (const auto& knobs : {ConvolutionKnobs{}, dense_knobs(), grouped_knobs()})
    check("conv_tiled", in_types(knobs, ConvolutionKnobs{}.types), 8);
}

TEST_F(GpuConvolution, Patches) {
  for (const int side : {3, 14})
    check("conv_patches", in_types(patch_knobs(side), {DType::bf16, DType::f32}), 4);
}

TEST_F(GpuConvolution, LargeStrides) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.axes = {1, 2};
  knobs.group_channels = knobs.group_filters = {8, 72};
  knobs.windows = {3, 20};
  knobs.strides = {10, 16, 17};
  check("", knobs, 5);
}

TEST_F(GpuConvolution, ScalarStems) {
  check("conv_stem", in_types(stem_knobs(), {DType::f32, DType::f64}), 8);
}

TEST_F(GpuConvolution, TheGradientsAreAdjointToFprop) {
  Random random{1};
  for (const auto& knobs : {stem_knobs(), depthwise_knobs(), dense_knobs(), grouped_knobs()}) {
    for (const DType type : {DType::f16, DType::f32}) {
      for (const bool tf32 : {false, true}) {
        expect_adjoint(
            Handle{Device::cuda()},
            random_convolution_case(random, ConvDirection::fprop, in_types(knobs, {type})),
            {.allow_tf32 = tf32});
      }
    }
  }
}

class GpuTiles : public GpuConvolution, public ::testing::WithParamInterface<const char*> {
 protected:
  static ConvolutionKnobs knobs(DType type) {
    ConvolutionKnobs knobs = in_types(dense_knobs(), {type});
    knobs.group_channels = knobs.group_filters = {5, 16, 24, 56, 72, 136};
    return knobs;
  }
};

TEST_P(GpuTiles, Scalar) { check(std::string{"conv_tiled<"} + GetParam(), knobs(DType::f32), 3); }

TEST_P(GpuTiles, Mma) {
  if (Handle{Device::cuda()}.architecture() == "sm_75") GTEST_SKIP() << "it needs sm_80 or later";
  for (const DType type : {DType::f16, DType::bf16, DType::f32})
    check(std::string{"conv_mma<"} + GetParam(), knobs(type), 2, true);
}

INSTANTIATE_TEST_SUITE_P(Convolution, GpuTiles,
                         ::testing::Values("64x16", "256x16", "64x32", "256x32", "64x64", "128x64",
                                           "128x128"));

class GpuGroups : public GpuConvolution {
 protected:
  void SetUp() override {
    SAILFIN_NEED_GPU();
    if (Handle{Device::cuda()}.architecture() == "sm_75") GTEST_SKIP() << "it needs sm_80 or later";
  }
};

class GpuGroupWidths : public GpuGroups, public ::testing::WithParamInterface<int> {};

TEST_P(GpuGroupWidths, EveryBlock) {
  const auto gpu = impl::open_cuda_device(0);
  const int parts = GetParam();
  for (const int block : {16, 32, 64}) {
    if (block != 32 && block % parts != 0) continue;
    std::vector all_knobs{narrow_group_knobs(parts)};
    if (parts % 2 == 0) all_knobs.push_back(in_types(narrow_group_knobs(parts / 2), {DType::f32}));
    for (const ConvolutionKnobs& knobs : all_knobs) {
      ConvolutionSuite{forcing("conv_groups<" + std::to_string(block), true), knobs, 2, gpu->info(),
                       static_cast<std::uint64_t>(parts + (2 * block))}
          .check(Handle{Device::cuda()}, *gpu);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Parts, GpuGroupWidths, ::testing::Values(1, 2, 3, 4, 6, 8, 12, 16, 24, 32),
                         ::testing::PrintToStringParamName());

TEST_F(GpuGroups, DepthwiseShortRows) {
  for (const char* kernel : {"conv_depthwise<16", "conv_depthwise<pixels"})
    check(kernel, short_row_depthwise_knobs(), 4);
}

TEST_F(GpuGroups, BlocksGoRoundTheirRings) {
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    ConvolutionKnobs knobs = narrow_group_knobs(8);
    knobs.layouts = {layout};
    knobs.batches = {400};
    knobs.groups = {26};
    knobs.positions = 600;
    check("conv_groups", knobs, 2);
    knobs.group_channels = knobs.group_filters = {12};
    check("conv_groups", in_types(knobs, {DType::bf16, DType::f32}), 2, true);
  }
}

TEST_F(GpuHopperConvolution, PointwisePlanes) {
  check("conv_hopper", planar_pointwise_knobs(), 15);
}

TEST_F(GpuHopperConvolution, Tf32) {
  check("conv_hopper", in_types(dense_knobs(), {DType::f32}), 20, true);
  check("", in_types(grouped_knobs(), {DType::f32}), 8, true);
  check("conv_stem", in_types(stem_knobs(), {DType::f32}), 8, true);
}

TEST_F(GpuHopperConvolution, PairsOfPixelsInPlanes) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.layouts = {Layout::channels_first};
  knobs.batches = {12};
  knobs.group_channels = knobs.group_filters = {13, 72};
  knobs.positions = 9000;
  knobs.width_multiple = 2;
  check("conv_hopper", knobs, 5);
}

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

TEST_F(GpuHopperConvolution, BlocksShareLongSumsUnevenly) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.layouts = {Layout::channels_last};
  knobs.axes = {2};
  knobs.batches = {3, 6};
  knobs.group_channels = knobs.group_filters = {200, 1024};
  knobs.windows = {3};
  knobs.positions = 1500;
  check("conv_hopper", knobs, 4);
}

TEST_F(GpuHopperConvolution, BlocksTakeSeveralTiles) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.batches = {5};
  knobs.group_channels = knobs.group_filters = {16, 72};
  knobs.positions = 40000;
  check("conv_hopper", knobs, 3);
}

TEST_F(GpuHopperConvolution, NanStaysLocalInSplitSumsAndInWeightsWrittenDirectly) {
  const auto layer = [](ConvDirection direction, const Dims& x, const Dims& w) {
    return ConvolutionCase{direction,
                           TensorDesc::channels_last(DType::f16, x),
                           TensorDesc::channels_last(DType::f16, w),
                           {.pad = {1, 1}, .groups = x[1] / w[1]}};
  };
  const Handle gpu{Device::cuda()};
  for (ConvolutionCase problem : {layer(ConvDirection::fprop, {1, 1200, 4, 4}, {80, 600, 3, 3}),
                                  layer(ConvDirection::dgrad, {1, 80, 4, 4}, {1200, 40, 3, 3}),
                                  layer(ConvDirection::wgrad, {2, 72, 5, 5}, {136, 72, 3, 3})}) {
    const bool is_split =
        plan_convolution(gpu, problem, forcing("conv_hopper")).workspace_bytes() > 0;
    EXPECT_EQ(is_split, problem.direction != ConvDirection::wgrad) << describe(problem);
    for (; problem.seed < 4; ++problem.seed)
      expect_non_finite_stays_local(gpu, problem, forcing("conv_hopper"));
  }
}

TEST_F(GpuHopperConvolution, AddsToDxWithMoreTilesThanBlocks) {
  for (const auto& [channels, window] : {std::pair{16, 3}, {320, 1}}) {
    const ConvolutionCase problem{
        ConvDirection::dgrad,
        TensorDesc::channels_last(DType::f16, {16, channels, 57, 57}),
        TensorDesc::channels_last(DType::f16, {16, channels, window, window}),
        {.accumulate = true}};
    expect_matches_reference(Handle{Device::cuda()}, problem, forcing("conv_hopper"));
  }
}

TEST_F(GpuHopperConvolution, BlocksKeepFewWeightsForAllTiles) {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.axes = {1, 2, 2};
  knobs.batches = {400};
  knobs.groups = {1, 1, 5};
  knobs.group_channels = knobs.group_filters = {8, 24, 72};
  knobs.windows = {1, 1, 2, 3};
  knobs.positions = 300;
  check("conv_hopper<128x", knobs, 4);
}

}  // namespace
}  // namespace sailfin::testing
