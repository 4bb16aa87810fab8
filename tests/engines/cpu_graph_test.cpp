// Graphs of many operations on the CPU engine, on every SIMD target that this machine can run.
#include <gmock/gmock.h>

#include <cmath>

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

}  // namespace
}  // namespace sailfin::testing
