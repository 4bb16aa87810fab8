// How graphs are cut for a GPU, and their kernels compiled for GPUs that are not here.
#include <gmock/gmock.h>

#include "engines/gpu/graph_suite.hpp"
#include "engines/gpu/sources.hpp"
#include "support/offline_compilers.hpp"

namespace sailfin::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

const Layer large{.x = {32, 64, 28, 28}, .filters = 256, .window = 1};

TEST(GraphSelection, ChainsJoinTheirConvolutions) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  const auto conv = StartsWith("conv_hopper");
  EXPECT_THAT(residual_layer(large, false).kernels(gpu), ElementsAre(conv));
  EXPECT_THAT(residual_layer(large, true).kernels(gpu), ElementsAre(conv, "chain<map>"));
  EXPECT_THAT(residual_layer_backward(large).kernels(gpu),
              ElementsAre(conv, "chain<sums>", "chain<map>"));
  EXPECT_THAT(branches(large).kernels(gpu), ElementsAre(conv, conv));
}

TEST(GraphSelection, ChainsJoinPoolingAndDropout) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  GraphSuite suite;
  for (const GraphCase& each : suite.add_pooling_and_dropout(DType::bf16).cases)
    EXPECT_EQ(each.kernels(gpu).size(), 1U) << each.graph().json();
}

TEST(GraphSelection, CastsOfInputsShareKernels) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  EXPECT_THAT(casts(70, DType::f32, DType::bf16).kernels(gpu),
              ElementsAre("chain<casts>", "chain<casts>"));
}

TEST(GraphSelection, LargeCastsAreNotAllAliveAtOnce) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  const TensorDesc narrow{DType::bf16, {1, 256, 1024}};
  Graph graph;
  for (int i = 0; i < 8; ++i) {
    const Tensor weight = cast(graph, graph.input("", {DType::f32, narrow.extents}), narrow);
    graph.output(pool(graph, weight, {.window = {2}}).y);
  }
  EXPECT_EQ(graph.build(gpu).workspace_bytes(), 4 * narrow.elements() * 2);
}

/// Without those that only the unfused graphs need.
std::vector<impl::KernelRequest> fused_kernels(const std::vector<GraphCase>& cases,
                                               const impl::GpuInfo& info) {
  const auto recorder = std::make_shared<RecordingGpu>(info);
  for (const GraphCase& each : cases) static_cast<void>(each.graph().build(handle_for(recorder)));
  return recorder->requests();
}

TEST(KernelSources, EveryKernelAwaitsEarlierOnes) {
  const auto count = [](std::string_view text, std::string_view word) {
    int found = 0;
    for (auto at = text.find(word); at != text.npos; at = text.find(word, at + 1)) ++found;
    return found;
  };
  for (const auto& [name, text] : impl::gpu::kernel_sources()) {
    EXPECT_EQ(count(text, "\nSF_KERNEL("), count(text, "  await_earlier_kernels();")) << name;
  }
}

std::vector<impl::KernelRequest> function_kernels() {
  const auto recorder = std::make_shared<RecordingGpu>();
  static_cast<void>(every_function(DType::f32).build(handle_for(recorder)));
  static_cast<void>(reductions(DType::f16).front().graph().build(handle_for(recorder)));
  return recorder->requests();
}

TEST(CompiledGraph, WithNvrtc) {
  if (const auto why = nvrtc_missing()) GTEST_SKIP() << *why;
  const Layer depthwise{.x = {32, 64, 28, 28}, .filters = 64, .groups = 64};
  expect_in_registers(compile_with_nvrtc(
      fused_kernels(
          {residual_layer(large, false), residual_layer(large, true),
           residual_layer_backward(large), residual_layer(depthwise, false),
           pooling_between_chains(TensorDesc::channels_last(DType::bf16, large.x), PoolMode::max),
           dropout_between_chains({DType::f16, large.x}),
           normalization(TensorDesc::channels_last(DType::bf16, {8, 64, 9, 9}))},
          h100_info()),
      "sm_90a"));
  expect_in_registers(compile_with_nvrtc(function_kernels(), "sm_90a"));
}

TEST(CompiledGraph, WithHiprtc) {
  if (const auto why = hiprtc_missing()) GTEST_SKIP() << *why;
  expect_in_registers(compile_with_hiprtc(
      fused_kernels({normalization({DType::f16, {8, 64, 8, 8}})}, h100_info()), "gfx942"));
  expect_in_registers(compile_with_hiprtc(function_kernels(), "gfx942"));
}

}  // namespace
}  // namespace sailfin::testing
