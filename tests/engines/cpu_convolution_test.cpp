// The CPU engine's convolution, on every SIMD target that this machine can run.
#include <gmock/gmock.h>

#include "support/convolution_laws.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;

/// Each case must take the path, match the reference, and give the same bits at any thread count.
void check(const std::string& path, const ConvolutionKnobs& knobs, int count) {
  for_each_simd_target([&, random = std::make_shared<Random>(1)] {
    int taken = 0;
    for (int i = 0; i < 3 * count && !::testing::Test::HasFailure(); ++i) {
      ConvolutionCase problem =
          random_convolution_case(*random, static_cast<ConvDirection>(i % 3), knobs);
      problem.packed_weights = problem.direction != wgrad && between(*random, 0, 2) == 0;
      const auto kernels = plan_convolution(Handle{}, problem).kernels();
      taken += !kernels.empty() && kernels.back().name.find(path) != std::string::npos ? 1 : 0;
      expect_matches_reference(with_threads(1 + i % 4), problem);
      expect_non_finite_stays_local(with_threads(1 + i % 4), problem);

      problem.exact = false;
      if (i % 2 == 1) problem.planted = Planted::images;
      SCOPED_TRACE(describe(problem));
      const std::vector<double> alone = convolution_results(with_threads(1), problem);
      expect_identical(convolution_results(with_threads(7), problem), alone);
      problem.packed_weights = false;
      expect_identical(convolution_results(with_threads(2), problem), alone);
    }
    // A vector of one lane has nothing to merge.
    if (impl::cpu::dispatched_target() != "portable") {
      EXPECT_GT(taken, 0);
    }
  });
}

const std::vector<DType> mostly_f32{DType::f32, DType::f32,  DType::f32,
                                    DType::f16, DType::bf16, DType::f64};

TEST(CpuConvolution, AnyProblem) { check("", {}, 60); }

TEST(CpuConvolution, Dense) {
  check("dense",
        {.types = mostly_f32,
         .groups = {1, 1, 2},
         .group_channels = {16, 40, 150},
         .group_filters = {16, 48, 70, 144},
         .windows = {1, 2, 3, 3},
         .positions = 100},
        8);
}

TEST(CpuConvolution, WindowsThatLieMostlyInPadding) {
  check("dense",
        {.types = {DType::f32},
         .batches = {2, 5},
         .groups = {1},
         .group_channels = {32, 40},
         .group_filters = {32, 40},
         .windows = {2, 3, 3},
         .strides = {1, 1, 1, 2},
         .dilations = {2, 3, 6},
         .positions = 300},
        8);
}

TEST(CpuConvolution, Pointwise) {
  check("pointwise",
        {.types = mostly_f32,
         .groups = {1},
         .group_channels = {9, 64, 600},
         .group_filters = {9, 64, 600},
         .windows = {1},
         .strides = {1, 1, 1, 2}},
        8);
}

TEST(CpuConvolution, Stems) {
  check("stem",
        {.types = mostly_f32,
         .groups = {1},
         .group_channels = {1, 3, 3, 8},
         .group_filters = {5, 32},
         .windows = {3, 4, 7},
         .dilations = {1},
         .positions = 2500},
        10);
}

TEST(CpuConvolution, Patches) {
  check("stem",
        {.types = mostly_f32,
         .axes = {1, 2, 2},
         .batches = {2},
         .groups = {1},
         .group_channels = {1, 3},
         .group_filters = {24, 150},
         .windows = {14, 16},
         .strides = {14, 16},
         .dilations = {1},
         .positions = 3000},
        6);
}

TEST(CpuConvolution, NarrowGroups) {
  check("narrow_groups",
        {.types = mostly_f32,
         .groups = {2, 7, 16},
         .group_channels = {1, 2, 3, 4, 12},
         .group_filters = {1, 2, 3, 4}},
        15);
}

TEST(CpuConvolution, SmallGroups) {
  for (const std::int64_t width : {2, 4, 8}) {
    // AVX2's vectors have no room for two groups of 8, nor NEON's for two of 4.
    check(width == 2 ? "small_groups" : "",
          {.types = mostly_f32,
           .groups = {2, 7, 16, 41},
           .group_channels = {width},
           .group_filters = {width}},
          8);
  }
}

TEST(CpuConvolution, FewColumns) {
  check("few_columns",
        {.types = mostly_f32,
         .groups = {1},
         .group_channels = {1, 3, 20},
         .group_filters = {1, 3, 200},
         .windows = {2, 3, 4, 7},
         .strides = {1, 2, 4},
         .dilations = {1},
         .positions = 900},
        15);
}

TEST(CpuConvolution, Depthwise) {
  check("depthwise",
        {.types = mostly_f32,
         .groups = {3, 16, 50, 112},
         .group_channels = {1},
         .group_filters = {1},
         .windows = {1, 3, 3, 5},
         .positions = 600},
        12);
}

TEST(CpuConvolution, DepthwiseWindowsThatSlide) {
  check("depthwise",
        {.types = mostly_f32,
         .groups = {3, 16, 48, 70},
         .group_channels = {1},
         .group_filters = {1},
         .windows = {3, 4, 7},
         .strides = {1, 1, 1, 2},
         .dilations = {1},
         .positions = 1500},
        12);
}

TEST(CpuConvolution, ManyBoxesAndShares) {
  check("",
        {.types = {DType::f32},
         .batches = {3},
         .groups = {1, 16},
         .group_channels = {1, 3},
         .group_filters = {1, 2},
         .windows = {1, 3},
         .positions = 10000},
        4);
}

TEST(CpuConvolution, TheGradientsAreAdjointToFprop) {
  Random random{1};
  for (int i = 0; i < 60; ++i)
    expect_adjoint(Handle{}, random_convolution_case(random, fprop, {.types = {DType::f32}}));
}

TEST(CpuConvolution, PassesTheOnnxEdgeCases) { expect_onnx_edges_pass(Handle{}); }

TEST(CpuConvolution, PackedWeightsServeEverySize) {
  const Handle cpu;
  const TensorDesc w{DType::f32, {20, 2, 2}};
  Graph graph;
  const Tensor plain = graph.input("w", w);
  const Tensor packed = graph.output(pack_weights(graph, plain));
  const Buffer kept{cpu, packed.desc().bytes()};
  graph.build(cpu).run(
      {{plain, TestTensor{cpu, w, std::vector<double>(80, 0.5)}.data()}, {packed, kept.data()}});

  for (const std::int64_t size : {2, 9, 100}) {
    const TensorDesc image{DType::f32, {size, 2, size}};
    const ConvolutionPlan plan{cpu, image, packed.desc(), {}, {.directions = {fprop}}};
    const TestTensor x{cpu, image,
                       std::vector<double>(static_cast<std::size_t>(image.elements()), 3)};
    const TestTensor y{cpu, plan.y()};
    plan.fprop({.x = x.data(), .w = kept.data(), .y = y.data()},
               Buffer{cpu, plan.workspace_bytes()});
    EXPECT_THAT(y.values(), ::testing::Each(6));
  }
}

}  // namespace
}  // namespace sailfin::testing
