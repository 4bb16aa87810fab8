// Graphs of many operations on the CPU engine, on every SIMD target that this machine can run.
#include <gmock/gmock.h>

#include <cmath>

#include "support/function_cases.hpp"
#include "support/graph_shapes.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

void check(const GraphCase& problem) {
  problem.check(with_threads(2));
  const GraphCase::Values alone = problem.run(with_threads(1));
  const GraphCase::Values shared = problem.run(with_threads(7));
  for (std::size_t i = 0; i < alone.size(); ++i) expect_identical(shared[i], alone[i]);
}

TEST(CpuGraph, RandomGraphs) {
  for_each_simd_target([random = std::make_shared<Random>(1)] {
    for (int i = 0; i < 100 && !::testing::Test::HasFailure(); ++i)
      check(random_graph(*random, 1 + i % 12));
  });
}

TEST(CpuGraph, EveryFunctionAndReduction) {
  for_each_simd_target([] {
    for (const DType type : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      SCOPED_TRACE(name(type));
      expect_accurate_functions(Handle{}, type);
      for (const GraphCase& problem : reductions(type)) check(problem);
    }
  });
}

TEST(CpuGraph, ScalarsAtRunTime) { expect_scalars_at_run_time(Handle{}); }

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

TEST(CpuGraph, ChainsTooLongForOneKernel) {
  Random random{2};
  for (int i = 0; i < 30; ++i) check(random_graph(random, 30, false));
}

TEST(CpuGraph, LayersOfNetworks) {
  for_each_simd_target([] {
    for (const Layer& layer :
         {Layer{},
          Layer{.type = DType::f32, .x = {3, 20, 9, 7}, .filters = 100, .stride = 2, .bias = true},
          Layer{.type = DType::f64, .x = {2, 24, 30}, .filters = 24, .groups = 24}}) {
      for (const GraphCase& problem : {residual_layer(layer, false), residual_layer(layer, true),
                                       residual_layer_backward(layer), branches(layer)})
        check(problem);
    }
  });
}

TEST(CpuGraph, ResidualsAndActivationsInRegisters) {
  for_each_simd_target([] {
    const std::vector<Activation> activations{{Function::relu},
                                              {.function = Function::clip, .low = -1, .high = 0.5},
                                              {.function = Function::leaky_relu, .slope = -3}};
    std::size_t turn = 0;
    for (const Layer& layer :
         {Layer{.type = DType::f32, .x = {2, 32, 5, 7}, .filters = 80, .bias = true},
          Layer{.type = DType::f32, .x = {1, 32, 7, 7}, .filters = 48, .window = 1, .stride = 2},
          Layer{.type = DType::f32, .x = {1, 1040, 3, 3}, .filters = 32, .stride = 2},
          Layer{.type = DType::f32, .x = {1, 32, 3, 3}, .filters = 1040, .stride = 2},
          Layer{.type = DType::f32, .x = {1, 3, 9, 9}, .filters = 32, .stride = 2},
          Layer{.type = DType::f64, .x = {2, 64, 11}, .filters = 64, .groups = 2},
          Layer{.type = DType::f32, .x = {2, 112, 5, 5}, .filters = 112, .groups = 112}}) {
      for (const int kind : {0, 1, 2, 3})
        check(activated_sum(layer, kind / 2 == 1, activations[turn++ % 3], kind % 2 == 1));
    }
  });
}

TEST(CpuGraph, FoldedNormsInRegisters) {
  for_each_simd_target([] {
    for (const Layer& layer :
         {Layer{.type = DType::f32, .x = {2, 32, 5, 7}, .filters = 80, .bias = true},
          Layer{.type = DType::f32, .x = {1, 1040, 3, 3}, .filters = 32},
          Layer{.type = DType::f64, .x = {2, 112, 11}, .filters = 112, .groups = 112},
          Layer{.type = DType::f32, .x = {2, 48, 5, 5}, .filters = 32, .groups = 16}}) {
      for (const bool has_bias : {false, true})
        check(folded_layer(layer, has_bias).plant(INFINITY));
    }
  });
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
      const Plan plan = graph.build(cpu);
      ASSERT_EQ(plan.kernels().size(), 1U);
      const Buffer workspace{cpu, plan.workspace_bytes()};
      plan.run({{x, ones.data()}, {w, ones.data()}, {residual, both.data()}, {y, both.data()}},
               workspace);
      expect_identical(both.values(), expected);
    }
  });
}

TEST(CpuGraph, DropoutInPlace) { expect_dropout_in_place(with_threads(2)); }

TEST(CpuGraph, StatisticsStayAccurateWhenTheMeanDwarfsTheSpread) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    expect_accurate_statistics(with_threads(3), layout(DType::f32, {9, 3, 100, 100}));
  }
}

}  // namespace
}  // namespace sailfin::testing
