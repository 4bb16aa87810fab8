// How graphs are cut for a GPU.
#include <gmock/gmock.h>

#include "emulation/recording_gpu.hpp"
#include "engines/gpu/sources.hpp"
#include "support/gpu_handles.hpp"
#include "support/graph_shapes.hpp"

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

TEST(GraphSelection, EachImagesStatisticsJoinTheirConvolution) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  for (const Addend addend : {Addend::none, Addend::residual, Addend::embedding}) {
    EXPECT_THAT(group_norm_layer({.x = {4, 64, 128, 128}, .filters = 64}, 32, addend).kernels(gpu),
                ElementsAre(StartsWith("conv_hopper"), "chain<map>"));
  }
}

TEST(GraphSelection, BranchesAreAddedUpAsTheyCome) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  const std::int64_t image_bytes = 32 * 256 * 28 * 28 * 2;
  EXPECT_EQ(sum_of_branches(large, 5).graph().build(gpu).workspace_bytes(), 2 * image_bytes);
}

TEST(GraphSelection, AKernelUsesTheRoomOfTensorsThatAreNotAlive) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  const auto last = [](const Dims& extents) {
    return TensorDesc::channels_last(DType::bf16, extents);
  };
  const auto workspace = [&](int layers) {
    Graph graph;
    Tensor x = graph.input("", last({8, 3, 128, 128}));
    for (int i = 0; i < layers; ++i)
      x = conv_fprop(graph, x, graph.input("", i == 0 ? last({64, 3, 3, 3}) : last({64, 64, 1, 1})),
                     {.pad = Dims(2, i == 0)});
    graph.output(x);
    return graph.build(gpu).workspace_bytes();
  };
  EXPECT_GT(workspace(1), 0);
  EXPECT_EQ(workspace(3), 2 * last({8, 64, 128, 128}).bytes());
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

TEST(KernelSources, EveryKernelAwaitsEarlierOnes) {
  const auto count = [](std::string_view text, std::string_view word) {
    int found = 0;
    for (auto at = text.find(word); at != text.npos; at = text.find(word, at + 1)) ++found;
    return found;
  };
  for (const auto& [name, text] : impl::gpu::kernel_sources()) {
    EXPECT_LE(count(text, "\nSF_KERNEL("), count(text, "  await_earlier_kernels();")) << name;
  }
}

}  // namespace
}  // namespace sailfin::testing
