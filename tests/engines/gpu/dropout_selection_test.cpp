// The kernels that dropout chooses, compiled for GPUs that are not here.
#include "engines/gpu/dropout_suite.hpp"
#include "support/offline_compilers.hpp"

namespace sailfin::testing {
namespace {

TEST(CompiledDropout, WithNvrtc) {
  if (const auto why = nvrtc_missing()) GTEST_SKIP() << *why;
  expect_in_registers(compile_with_nvrtc(DropoutSuite{1, 0}.kernels(h100_info()), "sm_90a"));
}

TEST(CompiledDropout, WithHiprtc) {
  if (const auto why = hiprtc_missing()) GTEST_SKIP() << *why;
  DropoutSuite suite{1, 0};
  suite.cases = {suite.cases[1], suite.cases[17], suite.cases.back()};
  expect_in_registers(compile_with_hiprtc(suite.kernels(h100_info()), "gfx942"));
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

}  // namespace
}  // namespace sailfin::testing
