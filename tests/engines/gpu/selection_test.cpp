// That real compilers take the registry's kernels, and which kernels pooling and dropout choose.
#include "emulation/recording_gpu.hpp"
#include "engines/gpu/dropout/boxes.hpp"
#include "support/gpu_handles.hpp"
#include "support/offline_compilers.hpp"
#include "support/pooling_cases.hpp"
#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

class CompiledCases : public ::testing::TestWithParam<Entry> {};

TEST_P(CompiledCases, StayInRegisters) {
  const testing::Run& run = GetParam().run;
  const impl::GpuInfo info = run.place.info();
  if (const auto why = info.is_amd() ? hiprtc_missing() : nvrtc_missing()) GTEST_SKIP() << *why;
  const std::vector<impl::KernelRequest> all = Drawn{GetParam(), info}.kernels;
  std::vector<impl::KernelRequest> sample;
  for (std::size_t i = 0; i < all.size(); i += run.every) sample.push_back(all[i]);
  ASSERT_FALSE(sample.empty());
  const auto compile = info.is_amd() ? compile_with_hiprtc : compile_with_nvrtc;
  for (const KernelResources& kernel : compile(sample, info.architecture)) {
    EXPECT_GT(kernel.registers, 0) << kernel.instantiation;
    EXPECT_TRUE(kernel.stack_bytes == 0 || run.may_use != Memory::none) << kernel.instantiation;
    EXPECT_TRUE(kernel.spill_bytes == 0 || run.may_use == Memory::spills) << kernel.instantiation;
  }
}

INSTANTIATE_TEST_SUITE_P(, CompiledCases, ::testing::ValuesIn(entries(Way::compiled)),
                         ::testing::PrintToStringParamName());

TEST(PoolingSelection, ALayerNeedsFewKernelsOverAllSizes) {
  Random random{1};
  for (const PoolingCase& problem : common_layers(random, 1)) {
    const auto recorder = std::make_shared<RecordingGpu>();
    for (int i = 0; i < 100; ++i) {
      Dims extents = problem.x.extents;
      extents[0] = between(random, 1, 256);
      for (std::size_t axis = 2; axis < extents.size(); ++axis) {
        extents[axis] = between(random, 25, extents.size() == 5 ? 64 : 600);
      }
      const auto layout = problem.x.strides.empty() || problem.x.strides[1] != 1
                              ? TensorDesc::channels_first
                              : TensorDesc::channels_last;
      PoolingPlan{handle_for(recorder), layout(problem.x.type, extents), problem.pooling};
    }
    EXPECT_LE(recorder->requests().size(), 8) << describe(problem);
  }
}

/// The families of both passes.
std::string families_for(const TensorDesc& x, const Pooling& pooling) {
  const PoolingPlan plan{handle_for(std::make_shared<RecordingGpu>()), x, pooling};
  const auto family = [](const Plan& pass) {
    const std::string name = pass.kernels().at(0).name;
    return name.substr(0, name.find('<'));
  };
  return family(plan.forward_plan()) + " " + family(plan.backward_plan());
}

TEST(PoolingSelection, LongWindowsAreNotTakenTapByTap) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    for (const auto& [extents, window] : {std::pair<Dims, Dims>{{16, 64, 5000}, {301}},
                                          {{8, 24, 90, 90}, {21, 21}},
                                          {{2, 16, 30, 30, 30}, {7, 7, 7}}}) {
      const TensorDesc x = layout(DType::bf16, extents);
      Pooling pooling{
          .window = window, .stride = Dims(window.size(), 1), .indices = IndexKind::compact};
      EXPECT_EQ(families_for(x, pooling), "pool_separable pool_scatter");
      pooling.mode = PoolMode::average;
      pooling.indices.reset();
      EXPECT_EQ(families_for(x, pooling), "pool_separable pool_separable");
    }
  }
}

TEST(PoolingSelection, LargeMaxWindowsOnManyPlanesTakeBands) {
  const Pooling pooling{
      .window = {9, 9}, .stride = {1, 1}, .pad = {4, 4}, .indices = IndexKind::compact};
  for (const Dims& extents : {Dims{48, 512, 19, 19}, Dims{16, 64, 120, 160}}) {
    EXPECT_EQ(families_for(TensorDesc::channels_first(DType::bf16, extents), pooling),
              "pool_bands pool_bands");
  }
}

TEST(PoolingSelection, SmallWindowsSlide) {
  const Dims extents{128, 64, 56, 56};
  for (const std::int64_t stride : {1, 2}) {
    for (const DType type : {DType::bf16, DType::f32}) {
      const Pooling pooling{
          .window = {3, 3}, .stride = {stride, stride}, .indices = IndexKind::compact};
      EXPECT_EQ(families_for(TensorDesc::channels_first(type, extents), pooling),
                "pool_slide_staged pool_slide_staged");
      EXPECT_EQ(families_for(TensorDesc::channels_last(type, extents), pooling),
                "pool_slide_direct pool_slide_direct");
    }
  }
}

TEST(PoolingSelection, WhatStridesSkipIsNotCopied) {
  const Pooling sparse{.mode = PoolMode::average, .window = {2, 2}, .stride = {100, 100}};
  for (const std::int64_t batch : {1, 256}) {
    const auto x = TensorDesc::channels_first(DType::f32, {batch, 16, 500, 500});
    EXPECT_TRUE(families_for(x, sparse).starts_with("pool_scan_direct"));
  }
}

TEST(PoolingSelection, WorkspaceDoesNotGrowWithTheInput) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  for (const Pooling& pooling : {Pooling{.window = {2, 2}}, Pooling{.global = true}}) {
    for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
      const PoolingPlan plan{gpu, layout(DType::f32, {256, 64, 512, 512}), pooling};
      EXPECT_LE(plan.workspace_bytes(), 9 << 20);
    }
  }
}

TEST(DropoutSelection, FewKernelsServeEverySize) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    const auto recorder = std::make_shared<RecordingGpu>();
    Random random{1};
    for (int i = 0; i < 1000; ++i) {
      const Dims extents{between(random, 1, 64), 64, between(random, 1, 99),
                         between(random, 1, 99)};
      DropoutPlan{handle_for(recorder), layout(DType::f16, extents), {.source = NoiseKind::seed}};
    }
    EXPECT_LE(recorder->requests().size(), 3U);
  }
}

TEST(DropoutSelection, BoxesAreLargeAndDrawLittleInVain) {
  Random random{1};
  for (int i = 0; i < 1000; ++i) {
    impl::DropoutAxes axes;  // Width, height, channels and images.
    std::int64_t elements = 1;
    std::int64_t noise = 1;
    for (int axis = 0; axis < 4; ++axis) {
      const std::int64_t extent = axis < 3 ? between(random, 2, pick<int>(random, {7, 70, 3000}))
                                           : 2 + ((1 << 24) / elements);
      const bool repeats = between(random, 0, 2) == 0;
      axes.push_back({.extent = extent, .noise = repeats ? 0 : noise});
      noise *= repeats ? 1 : extent;
      elements *= extent;
    }
    if (i % 3 == 1) std::rotate(axes.begin(), axes.begin() + 2, axes.begin() + 3);
    if (i % 3 == 2) std::shuffle(axes.begin(), axes.end(), random);
    std::int64_t step = 1;
    for (impl::DropoutAxis& axis : axes) {
      axis.in = axis.out = step;
      step *= axis.extent;
    }
    const auto boxes = impl::gpu::cut_into_boxes(axes, 8, h100_info());
    const std::int64_t packs = elements / 8;
    EXPECT_GE(packs / boxes.count, 2 * sf::dropout_threads) << i;
    const sf::BoxArguments& a = boxes.arguments;
    const std::int64_t runs = boxes.count * a.run_members / a.run_team.value;
    EXPECT_LE(runs * ((a.run_length + 7) / 8), 2 * packs) << i;
    EXPECT_GE(packs / (boxes.count * a.strips), 16) << i;
    EXPECT_LE(boxes.time, i % 3 == 2 ? 2 : 1.5) << i;
  }
}

}  // namespace
}  // namespace sailfin::testing
