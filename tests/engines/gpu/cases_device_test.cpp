// The registry's cases on a real device.
#include <gtest/gtest.h>

#include "runtime/cuda/cuda.hpp"
#include "support/gpu_handles.hpp"
#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

class GpuCases : public ::testing::TestWithParam<Entry> {};

TEST_P(GpuCases, Pass) {
  SAILFIN_NEED_GPU();
  const auto gpu = impl::open_cuda_device(0);
  const std::string_view needed = GetParam().run.place.architecture;
  const std::string& own = gpu->info().architecture;
  if (needed == "sm_90a" ? own != needed : needed == "sm_80" && own == "sm_75")
    GTEST_SKIP() << "it needs the instructions of " << needed;
  Drawn{GetParam(), gpu->info()}.check(Handle{Device::cuda()}, *gpu);
}

INSTANTIATE_TEST_SUITE_P(, GpuCases, ::testing::ValuesIn(entries(Way::gpu)),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
