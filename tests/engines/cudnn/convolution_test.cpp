// The cuDNN engine's convolution: what it refuses, with no GPU, and what it computes, with one.
#include "emulation/recording_gpu.hpp"
#include "engines/cudnn/need_cudnn.hpp"
#include "runtime/fails_with.hpp"
#include "support/convolution_cases.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;

const TensorDesc x = TensorDesc::channels_last(DType::f16, {2, 16, 12, 12});
const TensorDesc w = TensorDesc::channels_last(DType::f16, {32, 16, 3, 3});

void expect_refused(const std::string& reason, const ConvolutionCase& problem) {
  EXPECT_THAT(
      [&] {
        plan_convolution(handle_for(std::make_shared<RecordingGpu>()), problem,
                         {.engine = Engine::cudnn});
      },
      fails_with(Status::not_supported, reason));
}

TEST(CudnnConvolution, RefusesWhatItLacks) {
  expect_refused("all channels-first or all channels-last", {fprop, x, {DType::f16, w.extents}});
  expect_refused("the type of its inputs",
                 {wgrad, x, TensorDesc::channels_last(DType::f32, w.extents)});
  expect_refused("only fprop's bias", {.direction = wgrad, .x = x, .w = w, .bias = true});
}

TEST(GpuCudnnConvolution, MatchesTheReference) {
  SAILFIN_NEED_GPU();
  SAILFIN_NEED_CUDNN();
  const Handle gpu{Device::cuda()};
  const PlanOptions options{.engine = Engine::cudnn};
  Random random{1};
  int taken = 0;
  for (int i = 0; i < 90; ++i) {
    const ConvolutionCase problem =
        random_convolution_case(random, static_cast<ConvDirection>(i % 3),
                                {.layouts = {Layout::channels_first, Layout::channels_last},
                                 .batches = {1, 3},
                                 .group_channels = {1, 3, 16},
                                 .group_filters = {1, 5, 32}});
    try {
      const Guarantees guarantees =
          plan_convolution(gpu, problem, options).kernels().at(0).guarantees;
      EXPECT_TRUE(guarantees.bit_stable && !guarantees.tf32);
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), Status::not_supported) << error.what();
      continue;
    }
    expect_matches_reference(gpu, problem, options);
    ++taken;
  }
  EXPECT_GE(taken, 30);
  expect_matches_reference(gpu, {.x = x, .w = w, .bias = true}, options);
}

}  // namespace
}  // namespace sailfin::testing
