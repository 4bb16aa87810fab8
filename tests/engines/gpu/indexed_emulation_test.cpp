// The kernels of fractional pooling and unpooling, run on the CPU.
#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/indexed_suite.hpp"

namespace sailfin::testing {
namespace {

class EmulatedIndexed : public ::testing::TestWithParam<int> {};

TEST_P(EmulatedIndexed, MatchesTheReference) {
  impl::GpuInfo info = h100_info();
  if (GetParam() == 64) {
    // Small planes are then cut into tiles, as large ones are on a real device.
    info.multiprocessors = 1;
    info.shared_bytes_per_multiprocessor = 8 << 10;
  }
  const auto gpu = std::make_shared<EmulatedGpu>(GetParam(), info);
  IndexedSuite{static_cast<std::uint64_t>(GetParam()), 16}.check(handle_for(gpu), *gpu);
}

TEST(EmulatedUnpooling, ReportsABadIndexToItsOwnStream) {
  const auto gpu = std::make_shared<EmulatedGpu>(32);
  std::array<char, 2> streams{};
  expect_bad_indices_reported(handle_for(gpu), *gpu, &streams[0], &streams[1]);
}

TEST(EmulatedUnpooling, ReportsABadIndexInAnyNumberOfStreams) {
  const Handle gpu = handle_for(std::make_shared<EmulatedGpu>(32));
  const LastIndex bad{gpu, {DType::f32, {1, 1, 2}}, {.window = {2}}, 4};
  std::array<char, impl::BadIndices::slot_count + 2> streams{};
  for (char& stream : streams) {
    bad.backward(&stream);
    ASSERT_THAT([&] { gpu.synchronize(&stream); }, fails_with(Status::bad_argument, "index 4"));
  }
}

INSTANTIATE_TEST_SUITE_P(Lanes, EmulatedIndexed, ::testing::Values(32, 64),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
