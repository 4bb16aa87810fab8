// Graphs of many operations on the CPU engine, on every SIMD target that this machine can run.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "support/graph_cases.hpp"
#include "support/simd_targets.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

TEST(CpuGraph, ShuffledViewsAreNeverInPlace) {
  const TensorDesc square{DType::f32, {4, 4}};
  for (const bool reverses : {false, true}) {
    Graph graph;
    const Tensor x = graph.input("x", square);
    const Tensor view =
        reverses ? slice(graph, x, {.start = 3, .step = -1}) : permute(graph, x, {1, 0});
    const Tensor y = graph.output(cast(graph, view, square));
    const TestTensor both{Handle{}, square};
    const Plan plan = graph.build(Handle{});
    const Buffer workspace{Handle{}, plan.workspace_bytes()};
    EXPECT_THAT([&] { plan.run({{x, both.data()}, {y, both.data()}}, workspace); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("overlaps")));
  }
}

TEST(CpuGraph, AResidualIsUpdatedInPlaceAndKeepsItsNans) {
  for_each_simd_target([] {
    // The deeper layer's sums take several passes.
    for (const std::int64_t depth : {16, 8192}) {
      const Handle cpu = with_threads(2);
      Graph graph;
      const Tensor x = graph.input("x", TensorDesc::channels_last(DType::f32, {1, depth, 11}));
      const Tensor w = graph.input("w", TensorDesc::channels_last(DType::f32, {32, depth, 1}));
      const Tensor residual = graph.input("r", TensorDesc::channels_last(DType::f32, {1, 32, 11}));
      const Tensor y = graph.output(
          activate(graph, add(graph, conv_fprop(graph, x, w, {}), residual), {Function::relu}));

      const auto sum = static_cast<double>(depth);
      std::vector<double> before;
      std::vector<double> expected;
      for (int i = 0; i < 32 * 11; ++i) {
        before.push_back(i % 7 == 0 ? NAN : i - 100 - sum);
        expected.push_back(i % 7 == 0 ? NAN : std::max(i - 100.0, 0.0));
      }
      const TestTensor ones{cpu, w.desc(), std::vector<double>(32 * depth, 1)};
      const TestTensor both{cpu, y.desc(), before};
      const Plan plan = graph.build(cpu, {.kernel = "conv<"});
      ASSERT_EQ(plan.kernels().size(), 1U);
      const Buffer workspace{cpu, plan.workspace_bytes()};
      plan.run({{x, ones.data()}, {w, ones.data()}, {residual, both.data()}, {y, both.data()}},
               workspace);
      expect_identical(both.values(), expected);
    }
  });
}

/// Each letter is a step: a sum with, a difference from or a product with a value for each channel;
/// a sum with a residual; keeping the value so far; or else the activation.
GraphCase layer_with_steps(const Dims& weights, const Convolution& conv, std::string_view steps,
                           Function function) {
  using Tensors = GraphCase::Tensors;
  GraphCase c;
  const std::size_t x = c.input(TensorDesc::channels_last(DType::f32, {2, 48, 5, 10}));
  std::size_t y = c.apply({x, c.input({DType::f32, weights})}, [=](Graph& g, const Tensors& t) {
    return Tensors{conv_fprop(g, t[0], t[1], conv)};
  });
  for (const char step : steps) {
    const auto with = [&](Function binary, const TensorDesc& other) {
      return c.apply({y, c.input(other)}, [=](Graph& g, const Tensors& t) {
        return Tensors{pointwise(g, {binary}, {t[0], t[1]})};
      });
    };
    const TensorDesc channels{DType::f32, {48, 1, 1}};
    if (step == 'k') c.keep(y);
    if (step == '+' || step == 'r') y = with(Function::add, step == 'r' ? c.desc(y) : channels);
    if (step == '-') y = with(Function::subtract, channels);
    if (step == '*') y = with(Function::multiply, channels);
    if (step != 'f') continue;
    y = c.apply({y},
                [=](Graph& g, const Tensors& t) { return Tensors{activate(g, t[0], {function})}; });
  }
  return c;
}

TEST(CpuGraph, TilesRunShortChainsAsSeparateKernelsWould) {
  using enum Function;
  // Rows of 10 and of 5 pixels end in tiles that are partly idle.
  const std::vector<std::pair<Dims, Convolution>> layers{
      {{48, 48, 1, 1}, {}},
      {{48, 48, 3, 3}, {.pad = {1, 1}}},
      {{48, 1, 3, 3}, {.pad = {1, 1}, .groups = 48}},
      {{48, 1, 4, 5}, {.stride = {2, 2}, .pad = {2, 2}, .groups = 48}}};
  const std::array functions{silu, hard_swish, gelu, relu, leaky_relu};
  for_each_simd_target([&] {
    const Handle cpu = with_threads(2);
    for (std::size_t i = 0; const auto& [weights, conv] : layers) {
      for (const char* steps : {"f", "+f", "+*r", "-*f", "fr", "rf", "+rkf", "rfr", "*+f"}) {
        SCOPED_TRACE(steps);
        const GraphCase c = layer_with_steps(weights, conv, steps, functions.at(i++ % 5));
        EXPECT_THAT(c.kernels(cpu, {.kernel = "conv<"}), ::testing::SizeIs(1));
        c.check(cpu, {.kernel = "conv<"});
      }
    }
  });
}

TEST(CpuGraph, SlicesThatAreJoinedAgainAreNotCopied) {
  const Handle cpu;
  // The starts of two slices of 16 channels out of 32, and whether they are all of those in order.
  for (const auto& [starts, is_whole] :
       {std::pair{Dims{0, 16}, true}, {{16, 0}, false}, {{0, 0}, false}, {{0, 15}, false}}) {
    Graph graph;
    const Tensor x = graph.input("x", {DType::f32, {1, 32, 1}});
    const Tensor whole = activate(graph, x, {Function::abs});
    const Tensor first = slice(graph, whole, {.axis = 1, .start = starts[0], .count = 16});
    const Tensor second = slice(graph, whole, {.axis = 1, .start = starts[1], .count = 16});
    const Tensor y = graph.output(concatenate(graph, {multiply(graph, second, 2), first, second}));
    const Plan plan = fold(graph, {}, DeviceKind::cpu).step.build(cpu);
    EXPECT_EQ(plan.kernels().size() == 2, is_whole);

    std::vector<double> values(32);
    std::iota(values.begin(), values.end(), 0);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < 48; ++i)
      expected.push_back(values.at(starts[i / 16 == 1 ? 0 : 1] + i % 16) * (i < 16 ? 2 : 1));
    const TestTensor result{cpu, y.desc()};
    plan.run({{x.uid(), TestTensor{cpu, x.desc(), values}.data()}, {y.uid(), result.data()}},
             Buffer{cpu, plan.workspace_bytes()});
    expect_identical(result.values(), expected);
  }
}

TEST(CpuGraph, ASignalsSamplesAreRepeatedAcrossTasks) {
  for (const std::int64_t scale : {2, 3, 5, 11}) {
    for (const Coordinates coordinates : {Coordinates::half_pixel, Coordinates::align_corners}) {
      GraphCase c;
      c.apply({c.input({scale == 5 ? DType::f16 : DType::f32, {1, 2, 2051}})},
              [=](Graph& g, const GraphCase::Tensors& t) {
                return GraphCase::Tensors{
                    resize(g, t[0], {.output = {2051 * scale}, .coordinates = coordinates})};
              });
      c.check(with_threads(3));
    }
  }
}

}  // namespace
}  // namespace sailfin::testing
