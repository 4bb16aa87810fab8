// The dropout kernels, run on the CPU.
#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/dropout_suite.hpp"

namespace sailfin::testing {
namespace {

class EmulatedDropout : public ::testing::TestWithParam<int> {};

TEST_P(EmulatedDropout, MatchesTheReference) {
  const auto gpu = std::make_shared<EmulatedGpu>(GetParam(), h100_info());
  DropoutSuite{static_cast<std::uint64_t>(GetParam()), 30}.check(handle_for(gpu), *gpu);
}

INSTANTIATE_TEST_SUITE_P(Lanes, EmulatedDropout, ::testing::Values(32, 64),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
