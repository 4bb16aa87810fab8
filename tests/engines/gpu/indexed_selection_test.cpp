// The kernels that fractional pooling and unpooling choose, compiled for GPUs that are not here.
#include "engines/gpu/indexed_suite.hpp"
#include "support/offline_compilers.hpp"

namespace sailfin::testing {
namespace {

TEST(CompiledIndexed, WithNvrtc) {
  if (const auto why = nvrtc_missing()) GTEST_SKIP() << *why;
  expect_in_registers(compile_with_nvrtc(IndexedSuite{1, 0}.kernels(h100_info()), "sm_90a"));
}

TEST(CompiledIndexed, WithHiprtc) {
  if (const auto why = hiprtc_missing()) GTEST_SKIP() << *why;
  IndexedSuite suite{1, 0};
  suite.fractional = {suite.fractional.front()};
  suite.unpooling = {suite.unpooling.front(), suite.unpooling.back()};
  expect_in_registers(compile_with_hiprtc(suite.kernels(h100_info()), "gfx942"));
}

}  // namespace
}  // namespace sailfin::testing
