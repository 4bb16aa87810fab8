// The samples of `sailfin info --check`, on the CPU and on emulated AMD GPUs.
#include "check/check.hpp"

#include <gmock/gmock.h>

#include <set>

#include "emulation/emulated_gpu.hpp"
#include "engines/cpu/matrix/instructions.hpp"
#include "engines/engine.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

using cli::Finding;
using cli::Sample;

void expect_every_family(const Handle& handle, Engine engine) {
  std::set<std::string> families;
  for (const impl::Family& family : impl::find_engine(engine).families)
    families.emplace(family.name);
  families.erase("pack_weights");  // It only copies.
  for (const Sample& sample : cli::samples_for(handle.device().kind)) {
    for (const KernelInfo& kernel :
         sample.graph.build(handle, sample.options_for(handle)).kernels())
      families.erase(kernel.name.substr(0, kernel.name.find('<')));
  }
  EXPECT_THAT(families, ::testing::IsEmpty());
}

TEST(CheckSamples, NeedEveryFamily) {
  using impl::cpu::matrix::Instructions;
  std::array<Instructions, 2> for_planning{};
  for (Instructions& each : for_planning) {
    each.are_usable = [] { return true; };
    each.tile_nanoseconds = 1000;
  }
  for_planning[0].type = DType::i8;
  for_planning[1].type = DType::bf16;
  impl::cpu::matrix::emulate_instructions(for_planning);
  expect_every_family(Handle{}, Engine::cpu);
  impl::cpu::matrix::emulate_instructions({});
  expect_every_family(handle_for(std::make_shared<RecordingGpu>()), Engine::gpu);
}

/// Its launches do nothing.
class IdleGpu final : public RecordingGpu {
 public:
  void launch(impl::GpuKernel, impl::LaunchShape, std::span<const std::byte>, void*) override {}
  void encode_tensor_map(const impl::TensorMapSpec&, void*, void*) override {}
  void* allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  void free(void* data) override { memory_.free(data); }
  void copy(void* to, const void* from, std::size_t bytes, void* stream) override {
    memory_.copy(to, from, bytes, stream);
  }
  void synchronize(void*) override {}

 private:
  EmulatedGpu memory_{32};
};

TEST(CheckSamples, FailOnADeviceThatComputesNothing) {
  const Handle gpu = handle_for(std::make_shared<IdleGpu>());
  for (const Sample& sample : cli::samples()) {
    const Finding finding = cli::check_sample(gpu, sample);
    EXPECT_EQ(finding.outcome, Finding::wrong) << sample.title;
    EXPECT_THAT(finding.text, ::testing::HasSubstr("differ from the reference"));
  }
}

class EmulatedCheck : public ::testing::TestWithParam<const char*> {};

TEST_P(EmulatedCheck, EveryFamilyThatAmdUsesIsRight) {
  const impl::GpuInfo info = impl::describe_target(GetParam());
  const std::vector<Sample> samples = cli::samples();
  const auto recorder = std::make_shared<RecordingGpu>(info);
  for (const Sample& sample : samples) {
    const Handle handle = handle_for(recorder);
    if (!sample.needs_tensor_cores)
      static_cast<void>(sample.graph.build(handle, sample.options_for(handle)));
  }
  const auto gpu = std::make_shared<EmulatedGpu>(info.lanes, info);
  gpu->load(recorder->requests());
  for (const Sample& sample : samples) {
    const Finding finding = cli::check_sample(handle_for(gpu), sample);
    EXPECT_EQ(finding.outcome, sample.needs_tensor_cores ? Finding::skipped : Finding::correct)
        << sample.title << ": " << finding.text;
  }
}

INSTANTIATE_TEST_SUITE_P(, EmulatedCheck, ::testing::Values("gfx942", "gfx1100"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace sailfin::testing
