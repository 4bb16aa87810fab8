#include "engines/gpu/convolution_suite.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "emulation/recording_gpu.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {

ConvolutionSuite::ConvolutionSuite(PlanOptions options, const ConvolutionKnobs& knobs, int count,
                                   const impl::GpuInfo& gpu, std::uint64_t seed)
    : options_{std::move(options)}, gpu_{gpu} {
  const Handle recorder = handle_for(std::make_shared<RecordingGpu>(gpu));
  Random random{seed};
  for (const auto direction : {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
    // Hopper leaves that to conv_mma.
    if (options_.allow_tf32 && options_.kernel.starts_with("conv_hopper") &&
        direction == ConvDirection::wgrad)
      continue;
    int taken = 0;
    for (int tries = 0; taken < count && tries < 100 * count; ++tries) {
      const ConvolutionCase problem = random_convolution_case(random, direction, knobs);
      try {
        if (plan_convolution(recorder, problem, options_).kernels().empty()) continue;
      } catch (const Error& error) {
        if (error.status() != Status::not_supported) throw;
        continue;
      }
      cases_.push_back(problem);
      ++taken;
    }
    EXPECT_EQ(taken, count) << options_.kernel << " refuses nearly everything";
  }
}

std::vector<impl::KernelRequest> ConvolutionSuite::kernels() const {
  const auto recorder = std::make_shared<RecordingGpu>(gpu_);
  for (const ConvolutionCase& problem : cases_)
    plan_convolution(handle_for(recorder), problem, options_);
  return recorder->requests();
}

void ConvolutionSuite::check(const Handle& handle, impl::Gpu& gpu) const {
  gpu.load(kernels());
  for (ConvolutionCase problem : cases_) {
    expect_matches_reference(handle, problem, options_);
    expect_non_finite_stays_local(handle, problem, options_);
    problem.exact = false;
    expect_identical(convolution_results(handle, problem, options_),
                     convolution_results(handle, problem, options_));
  }
}

ConvolutionKnobs depthwise_knobs() {
  return {.types = {DType::bf16, DType::f16, DType::f32},
          .axes = {1, 2, 2, 2},
          .groups = {8, 10, 24, 72},
          .group_channels = {1},
          .group_filters = {1},
          .windows = {1, 2, 3, 3, 3, 5, 7},
          .strides = {1, 1, 2},
          .dilations = {1},
          .positions = 500};
}

ConvolutionKnobs planar_depthwise_knobs(std::int64_t width_multiple) {
  ConvolutionKnobs knobs = depthwise_knobs();
  knobs.layouts = {Layout::channels_first};
  knobs.groups = {8, 11};
  knobs.positions = 1500;
  knobs.width_multiple = width_multiple;
  return knobs;
}

ConvolutionKnobs short_row_depthwise_knobs() {
  ConvolutionKnobs knobs = in_types(depthwise_knobs(), {DType::bf16, DType::f16});
  knobs.layouts = {Layout::channels_first};
  knobs.batches = {1, 9};
  knobs.positions = 170;
  return knobs;
}

ConvolutionKnobs staged_depthwise_knobs() {
  ConvolutionKnobs knobs = in_types(short_row_depthwise_knobs(), depthwise_knobs().types);
  knobs.batches = {1, 9, 70};
  knobs.groups = {8, 11, 37, 130};
  return knobs;
}

ConvolutionKnobs planar_pointwise_knobs() {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.layouts = {Layout::channels_first};
  knobs.groups = {1, 1, 3};
  knobs.windows = knobs.strides = {1};
  knobs.width_multiple = 8;
  knobs.plain_geometry = true;
  return knobs;
}

ConvolutionKnobs stem_knobs() {
  return {.types = {DType::bf16, DType::f16},
          .groups = {1},
          .group_channels = {1, 3, 3, 4, 7},
          .group_filters = {5, 32, 64},
          .windows = {1, 3, 4, 7},
          .strides = {1, 2, 2, 3, 4},
          .dilations = {1},
          .positions = 900};
}

ConvolutionKnobs patch_knobs(std::int64_t side) {
  ConvolutionKnobs knobs = stem_knobs();
  knobs.windows = knobs.strides = {side};
  return knobs;
}

ConvolutionKnobs dense_knobs() {
  return {.types = {DType::bf16, DType::f16},
          .layouts = {Layout::channels_last, Layout::channels_last, Layout::channels_first,
                      Layout::mixed},
          .groups = {1},
          .group_channels = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
          .group_filters = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
          .windows = {1, 2, 3, 3, 3},
          .strides = {1, 1, 1, 2, 3},
          .positions = 500};
}

ConvolutionKnobs grouped_knobs() {
  ConvolutionKnobs knobs = dense_knobs();
  knobs.groups = {2, 3, 9, 20};
  knobs.group_channels = knobs.group_filters = {1, 2, 3, 4, 16, 24, 72};
  knobs.positions = 200;
  return knobs;
}

ConvolutionKnobs planar_group_knobs() {
  return {.types = {DType::bf16, DType::f16, DType::f32, DType::f32},
          .layouts = {Layout::channels_first, Layout::channels_first, Layout::mixed},
          .batches = {1, 2, 5},
          .groups = {2, 3, 8, 13},
          .group_channels = {1, 1, 2, 3, 4, 8, 14, 24},
          .group_filters = {1, 1, 2, 3, 4, 8, 14, 24},
          .positions = 300};
}

ConvolutionKnobs narrow_group_knobs(std::int64_t width) {
  const std::int64_t unit = 8 / std::gcd(width, 8);
  return {.types = {DType::bf16, DType::f16},
          .axes = {1, 2, 2, 2},
          .batches = {1, 2, 5},
          .groups = {2 * unit, 3 * unit, std::max<std::int64_t>(88 / unit / width, 5) * unit},
          .group_channels = {width},
          .group_filters = {width},
          .windows = {1, 2, 3, 3, 3, 3, 5},
          .strides = {1, 1, 2},
          .dilations = {1, 1, 1, 2},
          .positions = 900};
}

}  // namespace sailfin::testing
