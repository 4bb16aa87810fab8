// Dropout on a real device.
#include <set>

#include "engines/reference/dropout.hpp"
#include "runtime/fails_with.hpp"
#include "support/captured_graph.hpp"
#include "support/gpu_handles.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

TEST(GpuDropout, AReplayedGraphDrawsAFreshMask) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  const TensorDesc desc{DType::f32, {300}};
  const DropoutPlan plan{gpu, desc, {.save = NoiseKind::seed}};
  const DropoutState state{gpu, {3, 10}};
  const TestTensor ones{gpu, desc, std::vector<double>(300, 1)};
  const TestTensor y{gpu, desc};
  const TestTensor dx{gpu, desc};
  const Buffer used{gpu, sizeof(Seed)};
  const CapturedGraph graph{[&](void* stream) {
    plan.forward({ones.data(), y.data(), state, used}, {}, stream);
    plan.backward({ones.data(), dx.data(), used}, {}, stream);
  }};
  std::set<std::vector<double>> masks;
  for (int i = 0; i < 3; ++i) {
    graph.replay();
    masks.insert(y.values());
    EXPECT_EQ(dx.values(), y.values());
  }
  EXPECT_EQ(masks.size(), 3U);
  EXPECT_EQ(state.get().offset, 13U);
}

TEST(GpuDropout, AHostStateCannotAdvanceInAGraph) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  const TensorDesc desc{DType::f32, {8}};
  const DropoutPlan plan{gpu, desc, {}, {.passes = Passes::forward, .source_on_host = true}};
  const DropoutState state{Handle{}, {3, 10}};
  const TestTensor x{gpu, desc};
  const CapturedGraph graph{[&](void* stream) {
    EXPECT_THAT([&] { plan.forward({x.data(), x.data(), state}, {}, stream); },
                fails_with(Status::not_supported, "keep it on the device"));
  }};
  EXPECT_EQ(state.get().offset, 10U);
}

TEST(GpuDropout, MoreThanFourBillionElements) {
  SAILFIN_NEED_GPU();
  const Handle gpu{Device::cuda()};
  constexpr std::int64_t images = 66000;
  constexpr std::int64_t image = 16 * 64 * 64;
  const Seed seed{9, 4};
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    // Every image reads the same ones.
    TensorDesc x = layout(DType::f16, {images, 16, 64, 64});
    const TensorDesc y = x;
    x.strides[0] = 0;
    const TestTensor last{gpu, layout(DType::f16, {1, 16, 64, 64}), std::vector<double>(image, 1)};
    const Buffer out{gpu, y.bytes()};
    const DropoutPlan plan{
        gpu, x, {.source = NoiseKind::seed}, {.source_on_host = true, .layouts = {.y = y}}};
    plan.forward({last.data(), out.data(), seed});
    gpu.copy(last.data(), static_cast<char*>(out.data()) + out.bytes() - 2 * image, 2 * image);
    std::vector<double> expected;
    for (std::int64_t i = (images - 1) * image; i < images * image; ++i) {
      expected.push_back(impl::reference::keeps(seed, static_cast<std::uint64_t>(i), 32768) ? 2
                                                                                            : 0);
    }
    expect_identical(last.values(), expected);
  }
}

}  // namespace
}  // namespace sailfin::testing
