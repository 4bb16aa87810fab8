#include "engines/gpu/pooling_suite.hpp"

#include <gtest/gtest.h>

#include <limits>

#include "emulation/recording_gpu.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr auto average = PoolMode::average;
constexpr auto lp = PoolMode::lp;
constexpr auto compact = IndexKind::compact;

std::vector<Pooling> common_windows() {
  return {
      {.window = {2, 2}, .indices = compact},
      {.window = {3, 3}, .stride = {2, 2}},
      {.window = {3, 3}, .stride = {2, 2}, .indices = compact},
      {.window = {3, 3}, .stride = {2, 2}, .indices = IndexKind::pytorch},
      {.window = {3, 3}, .stride = {1, 1}, .indices = compact},
      {.window = {3, 2}, .stride = {1, 3}, .indices = IndexKind::onnx_column_major},
      {.window = {5, 5}, .stride = {1, 1}, .indices = compact},
      {.window = {6, 6}, .stride = {1, 1}, .indices = compact},
      {.window = {13, 13}, .stride = {1, 1}, .indices = compact},
      {.window = {3, 3}, .stride = {1, 1}, .dilation = {2, 2}, .indices = compact},
      {.window = {4}, .indices = compact},
      {.window = {3}, .stride = {1}, .indices = IndexKind::onnx},
      {.window = {2, 2, 2}, .indices = compact},
      {.window = {3, 3, 3}, .stride = {2, 2, 2}, .indices = compact},
      {.window = {1, 3, 3}, .stride = {1, 2, 2}, .indices = IndexKind::onnx},
      {.mode = average, .window = {2, 2}},
      {.mode = average, .window = {3, 3}, .stride = {1, 1}},
      {.mode = average, .window = {5, 5}, .stride = {3, 3}, .count_pads = true},
      {.mode = average, .window = {8, 8}},
      {.mode = average, .window = {25}, .stride = {1}, .divisor = 3},
      {.mode = average, .window = {3, 3, 3}, .stride = {1, 1, 1}, .count_pads = true},
      {.mode = lp, .window = {3, 3}, .stride = {2, 2}},
      {.mode = lp, .window = {2, 2}, .p = 1},
      {.mode = lp, .window = {3, 3}, .stride = {1, 1}, .p = 3},
      {.mode = lp, .window = {3, 3}, .stride = {2, 2}, .p = infinity},
      {.mode = average, .adaptive = {6, 6}},
      {.adaptive = {7, 3}, .indices = IndexKind::pytorch},
      {.mode = average, .adaptive = {2, 5, 3}},
      {.mode = average, .global = true},
      {.global = true, .indices = IndexKind::onnx},
      {.global = true},
      {.mode = lp, .global = true, .p = 3},
  };
}

}  // namespace

GpuPoolingSuite common_layers(std::uint64_t seed, int sizes) {
  Random random{seed};
  GpuPoolingSuite suite;
  for (const Pooling& pooling : common_windows()) {
    for (const bool channels_last : {false, true}) {
      std::vector types{DType::f16, DType::bf16, DType::bf16, DType::f32, DType::f32, DType::f64};
      if (pooling.mode == PoolMode::max)
        types.push_back(pick<DType>(random, {DType::i8, DType::u8}));
      const DType type = pick(random, types);
      const auto channels =
          pick<std::int64_t>(random, channels_last ? Dims{8, 16, 6} : Dims{1, 3, 6});
      for (int i = 0; i < sizes; ++i) {
        suite.push_back({random_layer(random, pooling, type, channels_last, channels)});
      }
    }
  }
  return suite;
}

GpuPoolingSuite random_geometry(std::uint64_t seed, int count) {
  Random random{seed};
  GpuPoolingSuite suite;
  for (int i = 0; i < count; ++i) {
    suite.push_back({random_pooling_case(random), {.kernel = i % 4 == 0 ? "pool_general" : ""}});
  }
  return suite;
}

GpuPoolingSuite long_windows() {
  GpuPoolingSuite suite;
  for (const Pooling& pooling : {
           Pooling{.mode = average, .global = true},
           Pooling{.global = true, .indices = compact},
           Pooling{.global = true},
           Pooling{.mode = lp, .adaptive = {1, 2}},
       }) {
    const Data data = pooling.mode == PoolMode::max ? Data::ties : Data::real;
    suite.push_back({{TensorDesc::channels_last(DType::f16, {1, 8, 171, 203}), pooling, {}, data}});
    suite.push_back(
        {{TensorDesc::channels_first(DType::f32, {1, 2, 301, 299}), pooling, {}, data}});
  }
  return suite;
}

std::vector<impl::KernelRequest> kernels_of(const GpuPoolingSuite& suite,
                                            const impl::GpuInfo& info) {
  const auto recorder = std::make_shared<RecordingGpu>(info);
  const Handle handle = handle_for(recorder);
  for (const auto& [problem, options] : suite) {
    const PoolingPlan plan{
        handle, problem.x, problem.pooling, {Passes::both, problem.layouts, options}};
  }
  return recorder->requests();
}

void check_suite(const Handle& handle, impl::Gpu& gpu, const GpuPoolingSuite& suite) {
  gpu.load(kernels_of(suite, gpu.info()));
  for (const auto& [problem, options] : suite) expect_matches_reference(handle, problem, options);
}

}  // namespace sailfin::testing
