// The real kernel sources, run on the CPU with the launches that the engine chose.
#include <cstdlib>

#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/bad_indices.hpp"
#include "support/convolution_suites.hpp"
#include "support/gpu_handles.hpp"
#include "support/graph_shapes.hpp"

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

/// One small problem for each path through the tensor-core convolutions.
std::vector<Entry> entries_for_tensor_cores() {
  using enum ConvDirection;
  using enum DType;
  constexpr auto first = TensorDesc::channels_first;
  constexpr auto last = TensorDesc::channels_last;
  std::vector<Entry> all;
  const auto add = [&](const std::string& name, const std::string& kernel, const auto& cases) {
    const Place place{Way::emulated, "", kernel == "conv_mma" ? "sm_80" : "sm_90a", 32, 3};
    const PlanOptions options{.kernel = kernel, .allow_tf32 = true};
    all.push_back({name,
                   [=](Random&, const Run& run, const Handle&) { return cases(run, options); },
                   {place}});
  };
  const auto layer = [&](const char* name, const char* kernel, const ConvolutionCase& problem) {
    add(name, kernel,
        [=](const Run&, const PlanOptions& options) { return Cases{case_of(problem, options)}; });
  };
  const auto block = [&](const char* name, const char* kernel, const Layer& shape, bool training) {
    add(name, kernel, [=](const Run& run, const PlanOptions& options) {
      return cases_of({residual_layer(shape, training)}, run, options);
    });
  };
  const Convolution padded{.pad = {1, 1}};
  const Convolution strided{.stride = {2, 2}, .pad = {1, 1}};
  layer("ShiftedTaps", "conv_hopper<256x",
        {.x = last(bf16, {2, 72, 13, 13}),
         .w = last(bf16, {104, 72, 3, 3}),
         .convolution = padded,
         .bias = true});
  layer("TwoSlabsWithBias", "conv_hopper<256x",
        {.x = last(bf16, {4, 72, 13, 13}),
         .w = last(bf16, {104, 72, 3, 3}),
         .convolution = padded,
         .bias = true});
  layer("KeptWeights", "conv_hopper<128x",
        {fprop, last(f16, {9, 64, 16, 16}), last(f16, {64, 64, 1, 1})});
  layer("StreamK", "conv_hopper<128x",
        {fprop, last(f16, {1, 1024, 3, 3}), last(f16, {64, 1024, 3, 3}), padded});
  layer("StridedDgrad", "conv_hopper<192x",
        {dgrad, last(f16, {2, 72, 9, 9}), last(f16, {64, 72, 3, 3}), strided});
  layer("Tf32InThreeAxes", "conv_hopper",
        {fprop, last(f32, {2, 8, 4, 5, 6}), last(f32, {13, 8, 2, 2, 2})});
  layer("OddPlanesInOneAxis", "conv_hopper<128x",
        {fprop, first(f16, {2, 64, 37}), first(f16, {64, 64, 3})});
  layer(
      "DiagonalGroups", "conv_hopper<128x",
      {fprop, last(bf16, {1, 64, 6, 6}), last(bf16, {64, 4, 3, 3}), {.pad = {1, 1}, .groups = 16}});
  layer("Planar", "conv_hopper", {fprop, first(bf16, {2, 24, 9, 8}), first(bf16, {24, 24, 1, 1})});
  layer("PlanarWgrad", "conv_hopper",
        {wgrad, first(bf16, {2, 24, 9, 8}), first(bf16, {24, 24, 1, 1})});
  layer("ShiftedWgrad", "conv_hopper<192x",
        {wgrad, last(f16, {2, 64, 7, 7}), last(f16, {72, 64, 3, 3}), padded});
  layer("SplitWgrad", "conv_hopper<128x",
        {wgrad, last(bf16, {12, 64, 16, 16}), last(bf16, {16, 64, 1, 1})});
  layer("SharedWeights", "conv_hopper<multicast 192x",
        {dgrad, last(f16, {17, 72, 9, 9}), last(f16, {64, 72, 3, 3}), strided});
  layer("SumsInACluster", "conv_hopper<split",
        {fprop, last(f16, {1, 1024, 3, 3}), last(f16, {64, 1024, 3, 3}), padded});
  layer("SharedWgrad", "conv_hopper<multicast 192x",
        {wgrad, last(f16, {2, 128, 7, 7}), last(f16, {72, 128, 3, 3}), padded});
  layer("ShortLinesInACluster", "conv_hopper<split 128x",
        {wgrad, last(bf16, {12, 32, 9, 9}), last(bf16, {16, 32, 2, 2})});
  add("MomentsOfImages", "conv_hopper", [](const Run& run, const PlanOptions& options) {
    return cases_of({group_norm_layer({.x = {5, 64, 9, 10}, .filters = 40}, 4, Addend::embedding)},
                    run, options);
  });
  layer("Stem", "conv_stem", {fprop, last(f16, {1, 3, 12, 12}), last(f16, {32, 3, 3, 3}), strided});
  block("Chain", "conv_hopper", {.x = {2, 16, 9, 9}, .bias = true}, false);
  block("Moments", "conv_hopper", {.x = {2, 16, 9, 9}}, true);
  layer("MmaFprop", "conv_mma",
        {fprop, last(f16, {1, 24, 7, 7}), last(f16, {24, 24, 3, 3}), padded});
  layer("MmaWgrad", "conv_mma",
        {wgrad, last(bf16, {1, 24, 7, 7}), last(bf16, {24, 24, 3, 3}), padded});
  layer("MmaPersistent", "conv_mma",
        {fprop, last(f16, {2, 24, 50, 50}), last(f16, {24, 24, 1, 1})});
  layer("MmaStreamK", "conv_mma<64x16",
        {wgrad, last(bf16, {6, 96, 16, 16}), last(bf16, {8, 96, 3, 3}), padded});
  layer("MmaTf32Dgrad", "conv_mma",
        {dgrad, last(f32, {1, 16, 7, 7}), last(f32, {16, 16, 3, 3}), strided});
  layer("MmaTf32Wgrad", "conv_mma",
        {wgrad, last(f32, {1, 16, 7, 7}), last(f32, {16, 16, 3, 3}), strided});
  return all;
}

INSTANTIATE_TEST_SUITE_P(TensorCores, EmulatedCases,
                         ::testing::ValuesIn(entries_for_tensor_cores()),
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
