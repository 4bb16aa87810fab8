// Pooling on a real device.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

#include "support/captured_graph.hpp"
#include "support/gpu_handles.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

TEST(GpuPooling, ACapturedGraphOutlivesItsPlan) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  const auto image = TensorDesc::channels_first(DType::f32, {1, 1, 2, 4});
  const TestTensor x{gpu, image, {1, 5, 2, 0, 3, 4, 8, 6}};
  const TestTensor y{gpu, TensorDesc::channels_first(DType::f32, {1, 1, 1, 2})};
  const TestTensor dx{gpu, image};
  const Buffer workspace{gpu, 1024};
  const CapturedGraph graph{[&](Stream stream) {
    const PoolingPlan plan{gpu, image, {.window = {2, 2}}};
    plan.forward({x.data(), y.data()}, workspace, stream);
    plan.backward({.x = x.data(), .dy = y.data(), .dx = dx.data()}, workspace, stream);
  }};
  EXPECT_TRUE(y.untouched());
  graph.replay();
  expect_identical(y.values(), {5, 8});
  expect_identical(dx.values(), {0, 5, 0, 0, 0, 0, 8, 0});
}

/// Past 2^31 elements. Every image is the same, so the first and last can be checked on their own.
void check_huge(TensorDesc (*layout)(DType, Dims), const Pooling& pooling) {
  constexpr std::int64_t batch = 66000;
  const TensorDesc image = layout(DType::f16, {1, 8, 64, 64});
  const TensorDesc whole = layout(DType::f16, {batch, 8, 64, 64});
  ASSERT_GT(whole.elements(), std::int64_t{1} << 31);
  const Handle gpu{Device::cuda()};
  const PoolingPlan one{gpu, image, pooling};
  const PoolingPlan all{gpu, whole, pooling};

  Random random{1};
  std::vector<double> values(static_cast<std::size_t>(image.elements()));
  for (double& value : values) value = static_cast<double>(between(random, -8, 8));
  const TestTensor x{gpu, image, values};
  const TestTensor y{gpu, one.y()};
  const TestTensor dx{gpu, image};
  const Buffer all_x{gpu, whole.bytes()};
  const Buffer all_y{gpu, all.y().bytes()};
  const Buffer all_dx{gpu, whole.bytes()};
  const Buffer indices{gpu, all.indices() ? all.indices()->bytes() : 0};
  const Buffer workspace{gpu, std::max(one.workspace_bytes(), all.workspace_bytes())};
  const auto at = [](const Buffer& buffer, std::size_t offset) {
    return static_cast<char*>(buffer.data()) + offset;
  };
  gpu.copy(all_x.data(), x.data(), image.bytes());
  for (std::size_t filled = image.bytes(); filled < whole.bytes(); filled *= 2) {
    gpu.copy(at(all_x, filled), all_x.data(), std::min(filled, whole.bytes() - filled));
  }

  one.forward({x.data(), y.data(), indices.data()}, workspace);
  one.backward({.x = x.data(), .indices = indices.data(), .dy = y.data(), .dx = dx.data()},
               workspace);
  all.forward({all_x.data(), all_y.data(), indices.data()}, workspace);
  all.backward(
      {.x = all_x.data(), .indices = indices.data(), .dy = all_y.data(), .dx = all_dx.data()},
      workspace);
  for (const std::size_t n : {0L, batch / 2, batch - 1}) {
    const TestTensor y_n{gpu, one.y()};
    const TestTensor dx_n{gpu, image};
    gpu.copy(y_n.data(), at(all_y, n * one.y().bytes()), one.y().bytes());
    gpu.copy(dx_n.data(), at(all_dx, n * image.bytes()), image.bytes());
    expect_identical(y_n.values(), y.values());
    expect_identical(dx_n.values(), dx.values());
  }
}

TEST(GpuPooling, MoreThanTwoBillionElements) {
  SAILFIN_NEED_GPU();
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    check_huge(layout,
               {.window = {3, 3}, .stride = {1, 1}, .pad = {1, 1}, .indices = IndexKind::compact});
    check_huge(layout, {.window = {2, 2}});
    check_huge(layout, {.mode = PoolMode::average, .adaptive = {5, 5}});
    check_huge(layout, {.mode = PoolMode::average, .global = true});
  }
}

}  // namespace
}  // namespace sailfin::testing
