// The real kernel sources, run on the CPU with the launches that the engine chose.
#include <gtest/gtest.h>

#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/pooling_suite.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

/// On it, small tensors are cut into tiles and strips as large ones are on a real device.
impl::GpuInfo tiny_device() {
  impl::GpuInfo info = h100_info();
  info.multiprocessors = 1;
  info.threads_per_multiprocessor = 64;
  info.shared_bytes_per_multiprocessor = 8 << 10;
  return info;
}

class EmulatedPooling : public ::testing::TestWithParam<int> {
 protected:
  static void check(const impl::GpuInfo& info, const GpuPoolingSuite& suite) {
    const auto gpu = std::make_shared<EmulatedGpu>(GetParam(), info);
    check_suite(handle_for(gpu), *gpu, suite);
  }
  static std::uint64_t seed() { return static_cast<std::uint64_t>(GetParam()); }
};

TEST_P(EmulatedPooling, CommonLayers) {
  check(h100_info(), common_layers(seed(), 2));
  check(tiny_device(), common_layers(seed(), 2));
}

TEST_P(EmulatedPooling, RandomGeometry) {
  check(h100_info(), random_geometry(seed(), 100));
  check(tiny_device(), random_geometry(seed() + 1, 100));
}

TEST_P(EmulatedPooling, LongWindows) {
  check(h100_info(), long_windows());
  check(tiny_device(), long_windows());
}

TEST_P(EmulatedPooling, BitsDoNotDependOnAlignment) {
  const auto gpu = std::make_shared<EmulatedGpu>(GetParam());
  GpuPoolingSuite suite;
  for (GpuPoolingCase each : common_layers(seed(), 1)) {
    if (each.problem.pooling.mode == PoolMode::max) continue;
    each.problem.data = Data::real;
    each.problem.x.alignment = 16;
    suite.push_back(each);
    each.problem.x.alignment = size_of(each.problem.x.type);
    suite.push_back(each);
  }
  gpu->load(kernels_of(suite, gpu->info()));
  for (std::size_t i = 0; i < suite.size(); i += 2) {
    SCOPED_TRACE(describe(suite[i].problem));
    expect_identical(pooling_results(handle_for(gpu), suite[i].problem),
                     pooling_results(handle_for(gpu), suite[i + 1].problem));
  }
}

INSTANTIATE_TEST_SUITE_P(Lanes, EmulatedPooling, ::testing::Values(32, 64),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
