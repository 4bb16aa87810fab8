// The CPU engine's packed weights, and its choice of kernels.
#include <gmock/gmock.h>

#include <cfenv>
#include <cmath>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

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

/// Whether any arithmetic of this thread met a subnormal meanwhile. Only x86 tells of operands.
template <class Work>
bool meets_subnormals(const Work& work) {
#ifdef __x86_64__
  _MM_SET_EXCEPTION_STATE(0);
  work();
  return (_MM_GET_EXCEPTION_STATE() & _MM_EXCEPT_DENORM) != 0;
#else
  std::feclearexcept(FE_UNDERFLOW);
  work();
  return std::fetestexcept(FE_UNDERFLOW) != 0;
#endif
}

/// Spare lanes would take a hundred times as long on Intel's cores if they held subnormals.
TEST(CpuConvolution, NoLaneMultipliesWhatTheWorkspaceOrTheResultHeld) {
  const Handle cpu{Device{}, {.threads = 1}};
  const auto filled = [&](std::size_t bytes, float value) {
    Buffer buffer{cpu, bytes};
    std::fill_n(static_cast<float*>(buffer.data()), bytes / sizeof(float), value);
    return buffer;
  };
  const ConvolutionKnobs knobs{.types = {DType::f32},
                               .layouts = {Layout::channels_first, Layout::channels_last},
                               .batches = {1, 2, 5},
                               .groups = {1, 1, 3, 19},
                               .group_channels = {1, 1, 1, 2, 3, 9, 21},
                               .group_filters = {1, 1, 1, 2, 3, 9, 21},
                               .windows = {1, 2, 3, 7},
                               .strides = {1, 1, 2, 11},
                               .positions = 100,
                               .plain_geometry = true,
                               .plain_outputs = true};
  Random random{19};
  for (int i = 0; i < 600; ++i) {
    const auto direction = static_cast<ConvDirection>(i % 3);
    const ConvolutionCase problem = random_convolution_case(random, direction, knobs);
    const Convolution& conv = problem.convolution;
    Graph graph;
    const bool is_fprop = direction == ConvDirection::fprop;
    const bool is_wgrad = direction == ConvDirection::wgrad;
    const Tensor a = graph.input("a", is_fprop ? problem.x : *problem.y);
    const Tensor b = graph.input("b", is_wgrad ? problem.x : problem.w);
    const Tensor c = graph.output(is_fprop   ? conv_fprop(graph, a, b, conv, {}, problem.y)
                                  : is_wgrad ? conv_wgrad(graph, a, b, problem.w, conv).dw
                                             : conv_dgrad(graph, a, b, problem.x, conv));
    const Buffer values = filled(std::max(a.desc().bytes(), b.desc().bytes()), 0.3F);
    std::vector<std::string> families{is_wgrad ? "conv_weights" : "conv<", "conv_windows"};
    if (std::ranges::count(conv.stride, 11) < 3) families.emplace_back("conv_rows");
    if (!is_wgrad && problem.x.extents[1] > 1 && problem.x.strides[1] == 1 &&
        problem.w.extents[0] <= 8 * conv.groups && (is_fprop || problem.w.extents[1] == 1) &&
        problem.w.elements() <= conv.groups << 15)
      families.emplace_back("conv_channels");
    for (const std::string& family : families) {
      const Plan plan = graph.build(cpu, {.kernel = family});
      const Buffer workspace = filled(plan.workspace_bytes(), 1e-42F);
      const Buffer result = filled(c.desc().bytes(), 1e-42F);
      EXPECT_FALSE(meets_subnormals([&] {
        plan.run({{a, values.data()}, {b, values.data()}, {c, result.data()}}, workspace);
      })) << plan.kernels().back().name
          << describe(problem);
    }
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

TEST(CpuConvolution, WeightsThatOnePixelUsesAreReadWhereTheyLie) {
  const Handle cpu = with_threads(1);
  for (const auto& [x, w] : {std::pair{Dims{1, 960, 1, 1}, Dims{1280, 960, 1, 1}},
                             std::pair{Dims{1, 512, 3}, Dims{512, 512, 3}}}) {
    for (const ConvDirection direction : {ConvDirection::fprop, ConvDirection::dgrad}) {
      const ConvolutionCase problem{direction, {DType::f32, x}, {DType::f32, w}};
      EXPECT_THAT(choice_for(cpu, problem), ::testing::HasSubstr("conv_windows"));
      EXPECT_LT(plan_convolution(cpu, problem).workspace_bytes(), problem.w.bytes() / 16);
    }
  }
}

TEST(CpuConvolution, AChannelMultiplierRepeatsOnlyWhatStaysInTheCache) {
  const ConvolutionCase problem{ConvDirection::wgrad,
                                TensorDesc::channels_last(DType::f32, {8, 3000, 4, 4}),
                                TensorDesc::channels_last(DType::f32, {24000, 1, 2, 2}),
                                {.groups = 3000}};
  const Plan plan =
      plan_convolution(with_threads(1), problem, {.kernel = "conv_weights<depthwise"});
  EXPECT_LT(plan.workspace_bytes(), 1 << 19);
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
