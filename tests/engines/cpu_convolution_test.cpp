// The CPU engine's packed weights, and its choice of kernels.
#include <gmock/gmock.h>

#include <cfenv>
#include <cmath>

#include "engines/cpu/convolution/matrix_loops.hpp"
#include "support/convolution_cases.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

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
    const ConvolutionPlan plan{
        cpu, image, packed.desc(), {}, {.directions = {ConvDirection::fprop}}};
    const TestTensor x{cpu, image,
                       std::vector<double>(static_cast<std::size_t>(image.elements()), 3)};
    const TestTensor y{cpu, plan.y()};
    plan.fprop({.x = x.data(), .w = kept.data(), .y = y.data()},
               Buffer{cpu, plan.workspace_bytes()});
    EXPECT_THAT(y.values(), ::testing::Each(6));
  }
}

/// Spare lanes would take a hundred times as long on Intel's cores if they held subnormals.
TEST(CpuConvolution, NoLaneMultipliesWhatTheWorkspaceHeld) {
  const Handle cpu{Device{}, {.threads = 1}};
  const TensorDesc x = TensorDesc::channels_last(DType::f32, {2, 3, 30, 5});
  const TensorDesc w{DType::f32, {6, 1, 7, 1}};
  for (const char* family : {"conv_windows", "conv_rows"}) {
    Graph graph;
    const Tensor dy = graph.input("dy", TensorDesc::channels_last(DType::f32, {2, 6, 3, 5}));
    const Tensor weights = graph.input("w", w);
    const Tensor dx =
        graph.output(conv_dgrad(graph, dy, weights, x, {.stride = {11, 1}, .groups = 3}));
    const Plan plan = graph.build(cpu, {.kernel = family});
    const auto filled = [&](std::size_t bytes, float value) {
      Buffer buffer{cpu, bytes};
      std::fill_n(static_cast<float*>(buffer.data()), bytes / sizeof(float), value);
      return buffer;
    };
    const Buffer values = filled(dy.desc().bytes(), 0.3F);
    const Buffer workspace = filled(plan.workspace_bytes(), 1e-42F);
    const Buffer result{cpu, x.bytes()};
    std::feclearexcept(FE_UNDERFLOW);
    plan.run({{dy, values.data()}, {weights, values.data()}, {dx, result.data()}}, workspace);
    EXPECT_FALSE(std::fetestexcept(FE_UNDERFLOW)) << family;
  }
}

/// Up to `most`, log-uniformly. That share of them is 1 whatever the range.
std::int64_t any_size(Random& random, std::int64_t most, std::int64_t percent_of_ones = 0) {
  if (between(random, 1, 100) <= percent_of_ones) return 1;
  const double power = static_cast<double>(between(random, 0, 999)) / 1000;
  return static_cast<std::int64_t>(std::pow(static_cast<double>(most + 1), power));
}

struct Layer {
  ConvolutionCase problem;
  double multiply_adds;  ///< That do not meet padding.
  double elements;
};

Layer any_layer(Random& random) {
  const std::int64_t batch = any_size(random, 256);
  const std::int64_t groups = any_size(random, 1024, 55);
  Dims x{batch, groups * any_size(random, 1024, 30)};
  Dims w{groups * any_size(random, 1024, 30), x[1] / groups};
  Convolution conv{.groups = groups};
  auto results = static_cast<double>(batch * w[0]);
  double multiply_adds = results * static_cast<double>(w[1]);
  const auto axes = between(random, 1, 3);
  for (std::int64_t i = 0; i < axes; ++i) {
    impl::WindowAxis axis{.input = any_size(random, std::array{1 << 17, 1024, 128}[axes - 1])};
    axis.window = any_size(
        random, pick<std::int64_t>(random, {std::min<std::int64_t>(axis.input, 7), axis.input}));
    axis.dilation = any_size(random, axis.input / axis.window, 75);
    axis.stride = any_size(random, std::min<std::int64_t>(axis.input, 512), 40);
    axis.pad_before = pick<std::int64_t>(random, {0, axis.span() / 2});
    axis.output = (axis.input + 2 * axis.pad_before - axis.span()) / axis.stride + 1;
    std::int64_t taps = 0;
    for (std::int64_t o = 0; o < axis.output; ++o) taps += axis.taps(o).count;
    multiply_adds *= static_cast<double>(taps);
    results *= static_cast<double>(axis.output);
    x.push_back(axis.input);
    w.push_back(axis.window);
    conv.stride.push_back(axis.stride);
    conv.dilation.push_back(axis.dilation);
    conv.pad.push_back(axis.pad_before);
  }
  const bool is_planar = between(random, 0, 1) == 0;
  const auto desc = [&](const Dims& extents) {
    return is_planar ? TensorDesc::channels_first(DType::f32, extents)
                     : TensorDesc::channels_last(DType::f32, extents);
  };
  const auto direction = static_cast<ConvDirection>(between(random, 0, 2));
  return {{direction, desc(x), desc(w), conv},
          multiply_adds,
          results + static_cast<double>(desc(x).elements() + desc(w).elements())};
}

/// The chosen kernel's line of the explanation.
std::string choice_for(const Handle& handle, const ConvolutionCase& problem) {
  const std::string text = plan_convolution(handle, problem, {.dry_run = true}).explain();
  const std::size_t at = text.find("took ");
  return text.substr(at, text.find(" us", at) - at);
}

TEST(CpuConvolution, NoLayerIsModelledFarAboveItsUsefulWork) {
  constexpr double most_excess = 32;
  for_each_simd_target([&] {
    const Handle cpu = with_threads(1);
    const auto lanes = impl::cpu::MatrixLoops<float>::dispatched()->registers.lanes;
    Random random{19};
    for (int drawn = 0; drawn < 1000;) {
      const auto [problem, multiply_adds, elements] = any_layer(random);
      const double work = multiply_adds + 32 * elements;
      if (work < 3e6 || work > 3e10) continue;
      ++drawn;
      // Full vectors, and each tensor moved once.
      const double vectors = elements / static_cast<double>(lanes);
      const impl::cpu::Work useful{.multiply_adds = multiply_adds / static_cast<double>(lanes),
                                   .vectors = vectors,
                                   .lines = elements / 16};
      const std::string choice = choice_for(cpu, problem);
      const double modelled = std::stod(choice.substr(choice.rfind(' ')));
      EXPECT_LT(modelled, most_excess * useful.microseconds()) << choice << describe(problem);
      if (drawn % 10 == 0) {
        EXPECT_EQ(choice_for(with_threads(64), problem), choice);
      }
    }
  });
}

}  // namespace
}  // namespace sailfin::testing
