#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/pooling_cases.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

/// Large enough to be cut into many tasks, with every way of reducing rows.
std::vector<PoolingCase> layers(Random& random) {
  constexpr auto average = PoolMode::average;
  const std::vector<Pooling> poolings{
      {.window = {3, 3}, .stride = {2, 2}, .indices = IndexKind::compact},
      {.window = {2, 2}, .indices = IndexKind::pytorch},
      {.window = {5, 5}, .stride = {1, 1}, .indices = IndexKind::onnx},
      {.window = {17, 17}, .stride = {3, 3}, .indices = IndexKind::compact},
      {.window = {3, 3}, .stride = {1, 1}, .dilation = {2, 3}},
      {.window = {3, 3, 3}, .stride = {2, 2, 2}, .indices = IndexKind::compact},
      {.window = {150}, .stride = {70}, .indices = IndexKind::compact},
      {.adaptive = {5, 7}, .indices = IndexKind::compact},
      {.mode = average, .window = {3, 3}, .stride = {1, 1}},
      {.mode = average, .window = {2, 2}, .stride = {3, 3}, .count_pads = true},
      {.mode = average, .window = {100}, .stride = {1}},
      {.mode = average, .window = {3, 3, 3}, .stride = {1, 1, 1}},
      {.mode = average, .adaptive = {6, 6}},
      {.mode = average, .global = true},
      {.mode = PoolMode::lp, .window = {3, 3}, .stride = {2, 2}},
  };
  std::vector<PoolingCase> cases;
  for (const Pooling& pooling : poolings) {
    for (const bool channels_last : {false, true}) {
      const auto type = pick<DType>(random, {DType::f32, DType::f32, DType::bf16, DType::f64});
      const auto channels = pick<std::int64_t>(random, {3, 40, 64, 144});
      cases.push_back(random_layer(random, pooling, type, channels_last, channels));
    }
  }
  return cases;
}

TEST(CpuPooling, MatchesTheReferenceOnRandomProblems) {
  Random random{1};
  for_each_simd_target([&] {
    for (int i = 0; i < 1000 && !HasFailure(); ++i) {
      expect_matches_reference(Handle{}, random_pooling_case(random));
    }
  });
}

TEST(CpuPooling, TheGeneralKernelMatchesTheReference) {
  Random random{2};
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const PoolingCase problem = random_pooling_case(random);
    expect_matches_reference(Handle{}, problem, {.kernel = "pool_general"}, Passes::forward);
    if (!is_floating(problem.x.type)) continue;
    expect_matches_reference(Handle{}, problem, {.kernel = "pool_backward_general"},
                             Passes::backward);
  }
}

TEST(CpuPooling, MatchesTheReferenceOnLayers) {
  Random random{3};
  for_each_simd_target([&] {
    for (const PoolingCase& problem : layers(random)) {
      expect_matches_reference(with_threads(5), problem);
    }
  });
}

TEST(CpuPooling, GivesTheSameBitsWithAnyNumberOfThreads) {
  Random random{4};
  for (const PoolingCase& problem : layers(random)) {
    SCOPED_TRACE(describe(problem));
    const std::vector<double> alone = pooling_results(with_threads(1), problem);
    for (const int threads : {2, 7, 64}) {
      expect_identical(pooling_results(with_threads(threads), problem), alone);
    }
  }
}

TEST(CpuPooling, CommonLayersTakeTunedKernels) {
  Random random{5};
  for (const PoolingCase& problem : layers(random)) {
    const PoolingPlan plan{Handle{}, problem.x, problem.pooling};
    for (const Plan* pass : {&plan.forward_plan(), &plan.backward_plan()}) {
      EXPECT_THAT(pass->kernels().at(0).name, ::testing::Not(::testing::HasSubstr("general")))
          << pass->explain();
    }
  }
}

TEST(CpuPooling, FindsWinnersAgainInBoundedParts) {
  for (const Dims& extents : {Dims{5, 3, 300, 400}, Dims{1, 15, 300, 400}}) {
    const PoolingCase problem{.x = TensorDesc::channels_first(DType::f32, extents),
                              .pooling = {.window = {1, 2}, .stride = {1, 1}}};
    EXPECT_LE(PoolingPlan(Handle{}, problem.x, problem.pooling).workspace_bytes(), 8U << 20U);
    expect_matches_reference(Handle{}, problem, {}, Passes::backward);
  }
}

TEST(CpuPooling, AveragesAMillionEqualValuesClosely) {
  for (const bool channels_last : {false, true}) {
    const Dims extents{1, 2, 1024, 1024};
    const TensorDesc desc = channels_last ? TensorDesc::channels_last(DType::f32, extents)
                                          : TensorDesc::channels_first(DType::f32, extents);
    const std::vector<float> x(2 << 20, 0.1F);
    std::vector<float> y(2);
    const PoolingPlan plan{Handle{}, desc, {.mode = PoolMode::average, .global = true}};
    plan.forward({.x = x.data(), .y = y.data()});
    EXPECT_THAT(y, ::testing::Each(::testing::FloatNear(0.1F, 1e-6F)));
  }
}

TEST(CpuPooling, BadIndicesWriteNothingOutsideDx) {
  const Handle cpu = with_threads(3);
  const auto desc = TensorDesc::channels_last(DType::f32, {2, 5, 6, 6});
  for (const IndexKind kind : {IndexKind::compact, IndexKind::pytorch, IndexKind::onnx}) {
    const PoolingPlan plan{cpu, desc, {.window = {2, 2}, .indices = kind}};
    const std::vector<double> wild(90, kind == IndexKind::compact ? 200 : -0x1p40);
    const TestTensor indices{cpu, *plan.indices(), wild};
    const TestTensor dy{cpu, plan.y(), std::vector<double>(90, 1)};
    const TestTensor dx{cpu, desc};
    plan.backward({.indices = indices.data(), .dy = dy.data(), .dx = dx.data()});
    EXPECT_THAT(dx.values(), ::testing::Each(0));
  }
}

}  // namespace
}  // namespace sailfin::testing
