#include "support/offline_compilers.hpp"

#include "runtime/compiler_process.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/hip/hiprtc_compiler.hpp"
#include "runtime/sandbox.hpp"
#include "runtime/targets.hpp"
#include "runtime/test_kernels.hpp"

namespace sailfin::testing {
namespace {

class OfflineCompiler : public ::testing::TestWithParam<std::string> {
 protected:
  static bool is_nvidia() { return GetParam().starts_with("sm_"); }

  void SetUp() override {
    if (const auto why = is_nvidia() ? nvrtc_missing() : hiprtc_missing()) GTEST_SKIP() << *why;
  }

  static std::vector<KernelResources> compile(const std::vector<impl::KernelRequest>& requests) {
    return (is_nvidia() ? compile_with_nvrtc : compile_with_hiprtc)(requests, GetParam());
  }
};

TEST_P(OfflineCompiler, CompilesEveryWrapper) {
  for (const KernelResources& kernel :
       compile({probe("block_sum<256>"), probe("reverse<0>"), probe("bit_wrappers"),
                probe("arithmetic_wrappers<float>"), probe("arithmetic_wrappers<double>")})) {
    EXPECT_GT(kernel.registers, 0) << kernel.instantiation;
    EXPECT_EQ(kernel.spill_bytes, 0) << kernel.instantiation;
    EXPECT_EQ(kernel.stack_bytes, 0) << kernel.instantiation;
  }
}

TEST_P(OfflineCompiler, KernelsAndSelectionAgreeOnTheLanes) {
  const int lanes = impl::describe_target(GetParam()).lanes;
  EXPECT_NO_THROW(compile({probe("expect_lanes<" + std::to_string(lanes) + ">")}));
}

TEST_P(OfflineCompiler, RefusesATargetThatItLacks) {
  const auto with = is_nvidia() ? compile_with_nvrtc : compile_with_hiprtc;
  EXPECT_THAT([&] { with(std::vector{probe("reverse<0>")}, is_nvidia() ? "sm_999" : "gfx9999"); },
              fails_with(Status::architecture_mismatch, "cannot compile for .*999"));
}

TEST_P(OfflineCompiler, ReportsSpills) {
  const KernelResources kernel = compile({probe("hoard<240>")}).at(0);
  EXPECT_GT(kernel.spill_bytes, 0);
  EXPECT_GT(kernel.stack_bytes, 0);
}

TEST_P(OfflineCompiler, PassesOnTheCompilersMessage) {
  EXPECT_THAT([] { compile({probe("hoard<-1>")}); },
              fails_with(Status::compile_failed, "sf::hoard<-1>.*probes.cu.*error"));
}

TEST_P(OfflineCompiler, GivesTheSameKernelAndErrorsInAProcessOfItsOwn) {
  if (!std::filesystem::exists(compiler_program())) GTEST_SKIP() << "sailfin-compiler is missing";
  const impl::cuda::NvrtcCompiler nvrtc;
  const impl::hip::HiprtcCompiler hiprtc;
  const auto& compiler = is_nvidia() ? static_cast<const impl::Compiler&>(nvrtc) : hiprtc;
  impl::CompilerProcess process{compiler_program()};
  EXPECT_THAT([&] { process.compile(compiler, probe("hoard<-1>"), GetParam()); },
              fails_with(Status::compile_failed, "sf::hoard<-1>.*probes.cu.*error"));
  const auto theirs = process.compile(compiler, probe("block_sum<256>"), GetParam());
  const auto ours = compiler.compile(probe("block_sum<256>"), GetParam());
  EXPECT_EQ(theirs.symbol, ours.symbol);
  // hipRTC gives each compile's image a symbol of its own.
  EXPECT_TRUE(is_nvidia() ? theirs.image == ours.image : theirs.image.starts_with("\177ELF"));
}

INSTANTIATE_TEST_SUITE_P(, OfflineCompiler,
                         ::testing::Values("sm_75", "sm_90a", "gfx90a", "gfx942", "gfx1100"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace sailfin::testing
