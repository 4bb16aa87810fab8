// bf16 on AMX and AVX512-BF16, real or emulated, and the choice of those kernels.
#include <gmock/gmock.h>

#include "engines/exact_problems.hpp"
#include "engines/matrix_emulation.hpp"
#include "support/convolution_cases.hpp"

namespace sailfin::testing {
namespace {

using ::testing::HasSubstr;

class Bf16Gemm : public emulation::Forced {
 protected:
  /// Against the reference on every target, and with the same bits on any number of threads.
  void check(ConvolutionCase problem) const {
    SCOPED_TRACE(describe(problem));
    const PlanOptions options{.kernel = kernel};
    int threads = 1;
    for_each_simd_target([&] {
      expect_matches_reference(with_threads(threads), problem, options);
      threads += 4;
    });
    problem.exact = false;
    expect_identical(convolution_results(with_threads(16), problem, options),
                     convolution_results(with_threads(1), problem, options));
  }

  /// Of every direction in turn, less those that the family refuses.
  [[nodiscard]] std::vector<ConvolutionCase> draw(int count, ConvolutionKnobs knobs) const {
    knobs.types = {DType::bf16};
    knobs.batches = {1, 2, 3};
    Random random{GetParam().size()};
    std::vector<ConvolutionCase> cases;
    for (int i = 0; i < (is_emulated() ? count : 5 * count); ++i) {
      const auto direction = static_cast<ConvDirection>(i % 3);
      ConvolutionCase& problem =
          cases.emplace_back(random_convolution_case(random, direction, knobs));
      if (direction == ConvDirection::dgrad) problem.convolution.accumulate = false;
      problem.packed_weights = direction != ConvDirection::wgrad && i % 4 == 0;
    }
    return cases;
  }
};

TEST_P(Bf16Gemm, SumsAnyGeometry) {
  for (const ConvolutionCase& problem : draw(90, {.groups = {1, 1, 1, 2, 7}, .positions = 80}))
    check(problem);
}

TEST_P(Bf16Gemm, SumsWholeAndPartialBlocks) {
  const Dims counts{16, 32, 33, 64, 70};
  for (const ConvolutionCase& problem : draw(60, {.groups = {1, 1, 2},
                                                  .group_channels = counts,
                                                  .group_filters = counts,
                                                  .windows = {1, 1, 2, 3},
                                                  .positions = 70}))
    check(problem);
}

TEST_P(Bf16Gemm, SumsLayersThatAreCutUp) {
  const auto layers = std::to_array<Layer>({
      {{2, 64, 16, 16}, {64, 64, 1, 1}},                      // Read in place.
      {{1, 32, 4, 128}, {32, 32, 1, 1}, {.stride = {2, 2}}},  // The same, with a stride.
      {{1, 2080, 3, 3}, {17, 2080, 3, 3}, {.pad = {1, 1}}},   // A few chunks at a time.
      {{1, 20, 4, 4}, {2080, 20, 3, 3}, {.stride = {2, 2}, .pad = {1, 1}}},
      {{3, 20, 37, 35}, {8, 20, 2, 2}, {.pad = {1, 1}}},  // Many boxes, and splits.
  });
  for (const Layer& layer : layers) {
    for (const auto layout : {TensorDesc::channels_last, TensorDesc::channels_first}) {
      for (const auto direction :
           {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
        ConvolutionCase problem{direction, layout(DType::bf16, layer.x),
                                layout(DType::bf16, layer.w), layer.conv};
        problem.x.alignment = 64;
        problem.bias = true;
        check(problem);
      }
    }
  }
}

TEST_P(Bf16Gemm, AddsSeveralBoxesToEachSplitOfWgrad) {
  ConvolutionCase problem{ConvDirection::wgrad,
                          TensorDesc::channels_last(DType::bf16, {3, 2, 300, 301}),
                          {DType::f32, {3, 2, 1, 2}}};
  problem.bias = true;
  check(problem);
}

TEST_P(Bf16Gemm, KeepsNanAndInfinityLocal) {
  for (const ConvolutionCase& problem : draw(60, {.groups = {1, 3, 7}, .positions = 60}))
    expect_non_finite_stays_local(with_threads(3), problem, {.kernel = kernel});
}

/// Small integers have exact sums in any order.
TEST_P(Bf16Gemm, RunsChains) {
  Random random{7};
  for (int i = 0; i < 16; ++i) {
    const Layer layer = random_layer(random, pick<std::int64_t>(random, {1, 1, 2}),
                                     pick<std::int64_t>(random, {1, 3, 70}),
                                     pick<std::int64_t>(random, {1, 17, 70}));
    Problem problem;
    Graph& graph = problem.graph;
    const auto small = [&](const Dims& extents) {
      const TensorDesc desc = layer.is_channels_last
                                  ? TensorDesc::channels_last(DType::bf16, extents)
                                  : random_strides(random, DType::bf16, extents);
      Values values(static_cast<std::size_t>(desc.elements()));
      for (double& value : values)
        value = static_cast<double>(between(random, 1, 9) * pick<int>(random, {-1, 1}));
      return problem.input(desc, values);
    };
    Graph forward;
    const Dims y = conv_fprop(forward, forward.input("x", {DType::bf16, layer.x}),
                              forward.input("w", {DType::bf16, layer.w}), layer.conv)
                       .desc()
                       .extents;
    const Tensor w = small(layer.w);
    const Tensor sums =
        i % 2 == 0 ? conv_fprop(graph, small(layer.x), w, layer.conv)
                   : conv_dgrad(graph, small(y), w, TensorDesc{DType::bf16, layer.x}, layer.conv);
    graph.output(add(graph, sums, small(sums.desc().extents)));
    problem.expect_exact(kernel);
    EXPECT_EQ(graph.build(Handle{}, {.kernel = kernel}).kernels().size(), 1U);
  }
}

TEST_P(Bf16Gemm, TakesSubnormalsForZero) {
  Problem problem;
  const Tensor x = problem.input({DType::bf16, {3, 1, 1}}, {0x1p-130, 0x1p-120, 1});
  const Tensor w = problem.input({DType::bf16, {2, 1, 1}}, {0x1p20, 0x1p-10});
  problem.graph.output(conv_fprop(problem.graph, x, w, {}));
  EXPECT_EQ(problem.run(Handle{}, {.kernel = kernel}),
            (Values{0, 0, 0x1p-100, 0, 0x1p20, 0x1p-10}));
}

INSTANTIATE_TEST_SUITE_P(, Bf16Gemm,
                         ::testing::Values("bf16_avx512", "bf16_amx", "emulated_bf16_avx512",
                                           "emulated_bf16_amx"),
                         Bf16Gemm::name_of);

TEST(MatrixInstructions, TakeTheLayersThatGainIfTheyArePermitted) {
  const auto kernels_of = [](const Dims& x, const Dims& w, int threads) {
    std::vector<std::string> names;
    for (const auto direction :
         {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
      const ConvolutionCase problem{direction,
                                    TensorDesc::channels_last(DType::bf16, x),
                                    {DType::bf16, w},
                                    {.groups = x[1] / w[1]}};
      names.push_back(plan_convolution(with_threads(threads), problem).kernels().at(0).name);
    }
    names.push_back(largest_sums(x, w).graph.build(with_threads(threads)).kernels().at(0).name);
    return names;
  };
  using ::testing::Each;
  const auto others = Each(::testing::Not(HasSubstr("conv_matrix")));
  const Dims image{1, 64, 28, 28};
  {
    const emulation::EmulatedInstructions present;
    for (const int threads : {1, 64}) {
      EXPECT_THAT(kernels_of(image, {64, 64, 3, 3}, threads), Each(HasSubstr("_amx>")));
      EXPECT_THAT(kernels_of(image, {64, 1, 5, 5}, threads), others);
    }
  }
  const emulation::EmulatedInstructions refused{[] { return false; }};
  EXPECT_THAT(kernels_of(image, {64, 64, 3, 3}, 1), others);
  const Problem problem = largest_sums({1, 64, 16}, {16, 64, 1});
  EXPECT_THAT([&] { std::ignore = problem.run(Handle{}, {.kernel = "conv_matrix"}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("lacks those instructions")));
}

TEST(MatrixInstructions, LeaveAThreadsTilesConfiguredAsTheyWere) {
  const emulation::EmulatedInstructions present;
  const emulation::TileConfiguration hosts{.palette = 1, .row_bytes = {8}, .rows = {3}};
  for (const auto& before : {hosts, emulation::TileConfiguration{}}) {
    emulation::tile_configuration() = before;
    std::ignore =
        largest_sums({1, 8, 1}, {1, 8, 1}).run(with_threads(1), {.kernel = "conv_matrix<int8_amx"});
    EXPECT_EQ(std::memcmp(&emulation::tile_configuration(), &before, sizeof before), 0);
  }
}

}  // namespace
}  // namespace sailfin::testing
