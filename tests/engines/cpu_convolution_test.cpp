// The CPU engine's packed weights.
#include <gmock/gmock.h>

#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

TEST(CpuConvolution, PackedWeightsServeEverySize) {
  const Handle cpu;
  const TensorDesc w{DType::f32, {20, 2, 2}};
  Graph graph;
  const Tensor plain = graph.input("w", w);
  const Tensor packed = graph.output(pack_weights(graph, plain));
  const Buffer kept{cpu, packed.desc().bytes()};
  graph.build(cpu).run(
      {{plain, TestTensor{cpu, w, std::vector<double>(80, 0.5)}.data()}, {packed, kept.data()}});

  for (const std::int64_t size : {2, 9, 100}) {
    const TensorDesc image{DType::f32, {size, 2, size}};
    const ConvolutionPlan plan{
        cpu, image, packed.desc(), {}, {.directions = {ConvDirection::fprop}}};
    const TestTensor x{cpu, image,
                       std::vector<double>(static_cast<std::size_t>(image.elements()), 3)};
    const TestTensor y{cpu, plan.y()};
    plan.fprop({.x = x.data(), .w = kept.data(), .y = y.data()},
               Buffer{cpu, plan.workspace_bytes()});
    EXPECT_THAT(y.values(), ::testing::Each(6));
  }
}

}  // namespace
}  // namespace sailfin::testing
