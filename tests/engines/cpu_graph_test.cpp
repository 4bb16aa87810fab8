// Graphs of many operations on the CPU engine, on every SIMD target that this machine can run.
#include <gmock/gmock.h>

#include "support/graph_shapes.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

Handle with_threads(int count) { return Handle{Device::cpu(), {.threads = count}}; }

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

TEST(CpuGraph, StatisticsStayAccurateWhenTheMeanDwarfsTheSpread) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    expect_accurate_statistics(with_threads(3), layout(DType::f32, {9, 3, 100, 100}));
  }
}

}  // namespace
}  // namespace sailfin::testing
