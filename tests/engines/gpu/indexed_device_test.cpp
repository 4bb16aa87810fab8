// Fractional pooling and unpooling on a real device.
#include <algorithm>

#include "engines/gpu/bad_indices.hpp"
#include "runtime/cuda/cuda.hpp"
#include "support/captured_graph.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

TEST(GpuIndexed, ReportsABadIndexToItsOwnStream) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  const OwnedStream own{gpu};
  const OwnedStream other{gpu};
  expect_bad_indices_reported(gpu, *impl::open_cuda_device(0), own.get(), other.get());
}

TEST(GpuIndexed, AReplayReportsABadIndexAfterItsPlanHasGone) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  const TensorDesc desc{DType::f32, {1, 1, 2}};
  const LastIndex bad{gpu, desc, {.window = {2}}, 4};
  const CapturedGraph graph{[&](Stream stream) {
    const UnpoolingPlan plan{gpu, desc, {.window = {2}}};
    plan.forward({bad.x.data(), bad.indices.data(), bad.y.data()}, bad.workspace, stream);
  }};
  const OwnedStream unrelated{gpu};
  EXPECT_NO_THROW(gpu.synchronize());
  for (int replay = 0; replay < 2; ++replay) {
    graph.replay();
    EXPECT_THAT([&] { gpu.synchronize(unrelated.get()); },
                fails_with(Status::bad_argument, "index 4"));
  }
}

/// Pools, then unpools, then sends both gradients back: y, the unpooled y and both dx. Only the
/// last image's results are returned, and every image is the same.
std::vector<std::vector<double>> round_trip(TensorDesc (*layout)(DType, Dims), std::int64_t batch) {
  const Handle gpu{Device::cuda()};
  const TensorDesc image = layout(DType::f16, {1, 8, 64, 64});
  const TensorDesc whole = layout(DType::f16, {batch, 8, 64, 64});
  const TensorDesc samples{DType::f32, {batch, 8, 2}, {0, 0, 1}};
  const FractionalPoolingPlan pool{gpu, whole, samples, {{3, 3}, {24, 24}, IndexKind::pytorch}};
  const UnpoolingPlan unpool{gpu, pool.y(), {.output = {64, 64}}};

  Random random{1};
  std::vector<double> values(static_cast<std::size_t>(image.elements()));
  for (double& value : values) value = static_cast<double>(between(random, -99, 99));
  const TestTensor first{gpu, image, values};
  const TestTensor drawn{gpu, {DType::f32, {2}}, {0.25, 0.7}};
  const Buffer wide{gpu, whole.bytes()};
  const Buffer narrow{gpu, pool.y().bytes()};
  const Buffer indices{gpu, pool.indices()->bytes()};
  const Buffer workspace{gpu, unpool.workspace_bytes()};
  gpu.copy(wide.data(), first.data(), image.bytes());
  for (std::size_t filled = image.bytes(); filled < whole.bytes(); filled *= 2) {
    gpu.copy(static_cast<char*>(wide.data()) + filled, wide.data(),
             std::min(filled, whole.bytes() - filled));
  }

  std::vector<std::vector<double>> results;
  const auto keep_last_image = [&](const Buffer& buffer, TensorDesc desc) {
    desc.extents[0] = 1;
    const TestTensor last{gpu, desc};
    gpu.copy(last.data(), static_cast<char*>(buffer.data()) + buffer.bytes() - desc.bytes(),
             desc.bytes());
    results.push_back(last.values());
  };
  pool.forward({wide.data(), drawn.data(), narrow.data(), indices.data()});
  keep_last_image(narrow, pool.y());
  unpool.forward({narrow.data(), indices.data(), wide.data()}, workspace);
  keep_last_image(wide, whole);
  pool.backward({drawn.data(), indices.data(), narrow.data(), wide.data()});
  keep_last_image(wide, whole);
  unpool.backward({indices.data(), wide.data(), narrow.data()}, workspace);
  keep_last_image(narrow, pool.y());
  return results;
}

TEST(GpuIndexed, MoreThanTwoBillionElements) {
  SAILFIN_NEED_GPU();
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    EXPECT_EQ(round_trip(layout, 66000), round_trip(layout, 1));
  }
}

}  // namespace
}  // namespace sailfin::testing
