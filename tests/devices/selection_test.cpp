// Kernels and launches suit each GPU, over descriptions of well-known models.
#include <gmock/gmock.h>

#include <bit>

#include "check/samples.hpp"
#include "emulation/recording_gpu.hpp"
#include "precompile/resizable_graph.hpp"
#include "runtime/fails_with.hpp"
#include "sailfin/convolution.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

using ::testing::StartsWith;

/// Refuses what the real device would.
class StrictGpu final : public RecordingGpu {
 public:
  using RecordingGpu::RecordingGpu;

  void launch(impl::GpuKernel, impl::LaunchShape shape, std::span<const std::byte> arguments,
              void*) override {
    ++launches;
    EXPECT_LE(shape.shared_bytes, info().shared_bytes_per_block);
    EXPECT_LE(shape.threads, 1024U);
    EXPECT_LE(arguments.size(), 4096U);
    EXPECT_GT(shape.blocks, 0U);
    EXPECT_LE(std::uint64_t{shape.blocks} * (info().is_amd() ? shape.threads : 2), UINT32_MAX);
  }
  void encode_tensor_map(const impl::TensorMapSpec&, void*, void*) override {
    EXPECT_EQ(info().architecture, "sm_90a");
  }

  int launches = 0;
};

/// On addresses that nothing will read.
void launch_all(const Graph& graph, const Plan& plan) {
  std::vector<Binding> bindings;
  const auto next = [&] { return std::bit_cast<void*>((bindings.size() + 1) << 50U); };
  for (const auto& tensors : {graph.inputs(), graph.outputs()}) {
    for (const Tensor& tensor : tensors) bindings.emplace_back(tensor, next());
  }
  plan.run(bindings, {next(), plan.workspace_bytes()});
}

class Selection : public ::testing::TestWithParam<const char*> {
 protected:
  std::shared_ptr<StrictGpu> gpu = std::make_shared<StrictGpu>(impl::describe_target(GetParam()));
  Handle handle = handle_for(gpu);
  bool is_hopper = gpu->info().architecture == "sm_90a";
  bool has_mma = !gpu->info().is_amd() && gpu->info().architecture != "sm_75";
};

TEST_P(Selection, EveryLaunchFitsTheDevice) {
  for (const cli::Sample& sample : cli::samples()) {
    SCOPED_TRACE(sample.title);
    const cli::ResizableGraph resizable{sample.graph};
    for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
      cli::Sizes sizes{seed};
      std::optional<Graph> graph;
      try {
        graph = resizable.at(sizes);
      } catch (const Error&) {
        continue;
      }
      // HIP launches fewer than 2^32 threads, and the general kernels take one for each element.
      const auto is_vast = [](const Tensor& tensor) { return tensor.desc().elements() >> 31 != 0; };
      if (gpu->info().is_amd() && std::ranges::any_of(graph->outputs(), is_vast)) continue;
      launch_all(*graph, graph->build(handle, {.allow_tf32 = sample.tf32}));
    }
  }
  EXPECT_GT(gpu->launches, 4000);
  for (const impl::KernelRequest& request : gpu->requests()) {
    EXPECT_TRUE(is_hopper || !request.file.starts_with("hopper/")) << request.instantiation;
    EXPECT_TRUE(has_mma || request.file != "convolution/mma.cu") << request.instantiation;
    EXPECT_TRUE(has_mma || !request.file.starts_with("groups/")) << request.instantiation;
  }
}

TEST_P(Selection, DenseLayersTakeTheBestUnits) {
  for (const DType type : {DType::f16, DType::bf16}) {
    const ConvolutionPlan plan{handle,
                               TensorDesc::channels_last(type, {64, 256, 14, 14}),
                               TensorDesc::channels_last(type, {256, 256, 3, 3}),
                               {}};
    for (const auto direction :
         {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
      EXPECT_THAT(plan.plan(direction).kernels().at(0).name, StartsWith(is_hopper ? "conv_hopper"
                                                                        : has_mma ? "conv_mma"
                                                                                  : "conv_tiled"));
    }
  }
}

// T4, A100, L4, H100, B200, RTX 5090, MI250, MI300X and RX 7900 XTX.
INSTANTIATE_TEST_SUITE_P(, Selection,
                         ::testing::Values("sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120",
                                           "gfx90a", "gfx942", "gfx1100"),
                         [](const auto& each) { return each.param; });

TEST(Target, IsNamedByAKnownArchitecture) {
  EXPECT_EQ(Handle::for_target("sm_90").architecture(), "sm_90a");
  EXPECT_EQ(Handle::for_target("gfx90a").device().kind, DeviceKind::hip);
  EXPECT_THAT([] { Handle::for_target("sm_70"); },
              fails_with(Status::bad_argument, "sm_70.*expected one of sm_75, "));
  EXPECT_THAT([] { Handle::for_target("sm_80", -1); }, fails_with(Status::bad_argument, "is -1"));
}

}  // namespace
}  // namespace sailfin::testing
