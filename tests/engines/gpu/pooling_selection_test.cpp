// Which kernels the engine chooses, and that real compilers take them. Needs no GPU.
#include <gmock/gmock.h>

#include "emulation/recording_gpu.hpp"
#include "engines/gpu/pooling_suite.hpp"
#include "support/gpu_handles.hpp"
#include "support/offline_compilers.hpp"

namespace sailfin::testing {
namespace {

TEST(PoolingSelection, CommonLayersGetTunedKernels) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  for (const auto& [problem, options] : common_layers(1, 3)) {
    if (!is_floating(problem.x.type)) continue;
    const PoolingPlan plan{gpu, problem.x, problem.pooling};
    for (const Plan& pass : {plan.forward_plan(), plan.backward_plan()}) {
      EXPECT_THAT(pass.kernels().at(0).name, ::testing::Not(::testing::HasSubstr("general")))
          << describe(problem);
    }
  }
}

TEST(PoolingSelection, ALayerNeedsFewKernelsOverAllSizes) {
  Random random{1};
  for (const auto& [problem, options] : common_layers(1, 1)) {
    GpuPoolingSuite sizes;
    for (int i = 0; i < 100; ++i) {
      Dims extents = problem.x.extents;
      extents[0] = between(random, 1, 256);
      for (std::size_t axis = 2; axis < extents.size(); ++axis) {
        extents[axis] = between(random, 25, extents.size() == 5 ? 64 : 600);
      }
      const auto layout = problem.x.strides.empty() || problem.x.strides[1] != 1
                              ? TensorDesc::channels_first
                              : TensorDesc::channels_last;
      sizes.push_back({{layout(problem.x.type, extents), problem.pooling}});
    }
    EXPECT_LE(kernels_of(sizes, h100_info()).size(), 8) << describe(problem);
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

/// Every `step`th kernel of the common layers.
std::vector<impl::KernelRequest> sample_kernels(std::size_t step) {
  const auto all = kernels_of(common_layers(1, 1), h100_info());
  std::vector<impl::KernelRequest> sample;
  for (std::size_t i = 0; i < all.size(); i += step) sample.push_back(all[i]);
  return sample;
}

TEST(PoolingKernels, CompileForNvidiaWithoutSpills) {
  if (const auto why = nvrtc_missing()) GTEST_SKIP() << *why;
  for (const auto& [architecture, step] : {std::pair{"sm_90a", 7}, {"sm_75", 23}}) {
    for (const KernelResources& kernel : compile_with_nvrtc(sample_kernels(step), architecture)) {
      EXPECT_EQ(kernel.spill_bytes, 0) << kernel.instantiation;
    }
  }
}

TEST(PoolingKernels, CompileForAmd) {
  if (const auto why = hiprtc_missing()) GTEST_SKIP() << *why;
  for (const KernelResources& kernel : compile_with_hiprtc(sample_kernels(17), "gfx942")) {
    EXPECT_GT(kernel.registers, 0) << kernel.instantiation;
  }
}

}  // namespace
}  // namespace sailfin::testing
