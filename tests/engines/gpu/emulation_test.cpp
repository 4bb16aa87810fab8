// The real kernel sources, run on the CPU with the launches that the engine chose.
#include <cstdlib>

#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/bad_indices.hpp"
#include "support/convolution_cases.hpp"
#include "support/gpu_handles.hpp"
#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

class EmulatedCases : public ::testing::TestWithParam<Entry> {};

TEST_P(EmulatedCases, Pass) {
  const impl::GpuInfo info = GetParam().run.place.info();
  const auto gpu = std::make_shared<EmulatedGpu>(info.lanes, info);
  Drawn{GetParam(), info}.check(handle_for(gpu), *gpu);
}

INSTANTIATE_TEST_SUITE_P(, EmulatedCases, ::testing::ValuesIn(entries(Way::emulated)),
                         ::testing::PrintToStringParamName());

/// The suites of real GPUs are too slow here to run unless they are asked for.
std::vector<Entry> entries_of_real_gpus() {
  const char* const multiprocessors = std::getenv("SAILFIN_EMULATED_MULTIPROCESSORS");
  if (multiprocessors == nullptr) return {};
  std::vector<Entry> all = entries(Way::gpu);
  for (Entry& entry : all) {
    Place& place = entry.run.place;
    if (place.architecture.empty()) place.architecture = "sm_90a";
    place.multiprocessors = std::stoi(multiprocessors);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Real, EmulatedCases, ::testing::ValuesIn(entries_of_real_gpus()),
                         ::testing::PrintToStringParamName());

TEST(EmulatedGroupRing, HasRoomForAShareThatStartsWithinASector) {
  impl::GpuInfo info = h100_info();
  info.multiprocessors = 16;
  const ConvolutionCase problem{.x = TensorDesc::channels_last(DType::f16, {8, 64, 35, 35}),
                                .w = TensorDesc::channels_last(DType::f16, {64, 4, 3, 3}),
                                .convolution = {.pad = {1, 1}, .groups = 16}};
  expect_matches_reference(handle_for(std::make_shared<EmulatedGpu>(32, info)), problem,
                           {.kernel = "conv_groups<64"});
}

TEST(EmulatedGroupParts, KeepMoreBitsThanTf32) {
  const Handle handle = handle_for(std::make_shared<EmulatedGpu>(32, h100_info()));
  for (const auto direction : {ConvDirection::fprop, ConvDirection::wgrad}) {
    const ConvolutionCase problem{.direction = direction,
                                  .x = {DType::f32, {2, 16, 6, 6}},
                                  .w = {DType::f32, {16, 4, 3, 3}},
                                  .convolution = {.pad = {1, 1}, .groups = 4},
                                  .exact = false};
    // Sums reach about 8, where TF32 would be out by 1e-3 and one bf16 part by 3e-2.
    EXPECT_THAT(convolution_results(handle, problem, {.kernel = "conv_groups", .allow_tf32 = true}),
                ::testing::Pointwise(::testing::DoubleNear(5e-4),
                                     convolution_results(Handle{Device::cpu()}, problem)));
  }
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

}  // namespace
}  // namespace sailfin::testing
