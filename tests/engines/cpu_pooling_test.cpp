#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/pooling_cases.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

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
