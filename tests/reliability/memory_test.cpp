// Running out of host memory, and not using it up.
#include <gmock/gmock.h>

#include "emulation/recording_gpu.hpp"
#include "reliability/counted_heap.hpp"
#include "reliability/small_network.hpp"
#include "runtime/fails_with.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

TEST(OutOfMemory, AnyAllocationMayFailAndLeavesNothingBehind) {
  const Handle cpu{Device::cpu(), {.threads = 1}};
  const Handle target = Handle::for_target("sm_90a");
  const auto work = [&] {
    const SmallNetwork network{5, 5};
    const Folded folded = fold(network.graph, std::array{network.w}, DeviceKind::cpu);
    static_cast<void>(folded.step.build(cpu).explain());
    static_cast<void>(network.graph.build(target, {.dry_run = true}).kernels());
    return network.is_computed_by(network.graph.build(cpu));
  };
  ASSERT_TRUE(work());
  const std::int64_t held = heap_bytes_held();
  std::int64_t successes = 0;
  for (bool has_failed = true; has_failed; ++successes) {
    const FailingAllocation failing{successes};
    try {
      ASSERT_TRUE(work());
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), Status::allocation_failed) << error.what();
    } catch (const std::bad_alloc&) {
      continue;  // The frontend's own.
    }
    has_failed = failing.has_happened();
  }
  EXPECT_GT(successes, 100);
  EXPECT_EQ(heap_bytes_held(), held);
}

TEST(OutOfMemory, TheSameDescriptorCanBeFinalizedAgain) {
  const SmallNetwork network{5, 5};
  const auto folding = detail::Descriptor::create(SAILFIN_FOLDING);
  folding.set(SAILFIN_FOLDING_GRAPH, network.graph.descriptor());
  std::int64_t successes = 0;
  for (sailfin_status status = SAILFIN_ALLOCATION_FAILED; status != SAILFIN_SUCCESS; ++successes) {
    ASSERT_EQ(status, SAILFIN_ALLOCATION_FAILED);
    const FailingAllocation failing{successes};
    status = sailfin_finalize(folding.get());
  }
  EXPECT_GT(successes, 5);
  const Graph step{folding.descriptors(SAILFIN_FOLDING_STEP).at(0)};
  EXPECT_TRUE(network.is_computed_by(step.build(Handle{})));
}

/// Blocks of convolution, batch norm and ReLU, with weights of another type, as a model has.
Graph blocks(int count, DType type, std::int64_t channels) {
  Graph graph;
  Tensor x = graph.input("x", TensorDesc::channels_last(type, {8, channels, 14, 14}));
  for (int i = 0; i < count; ++i) {
    const TensorDesc weights = TensorDesc::channels_last(DType::f32, {channels, channels, 3, 3});
    const Tensor w =
        cast(graph, graph.input("w", weights), {type, weights.extents, weights.strides});
    const NormParameters parameters{.scale = graph.input("scale", {DType::f32, {channels}})};
    const Tensor sums = graph.output(conv_fprop(graph, x, w, {.pad = {1, 1}}));
    x = activate(graph, batch_norm(graph, sums, parameters, {.training = true}).y,
                 {Function::relu});
  }
  graph.output(x);
  return graph;
}

TEST(Memory, APlanKnowsAboutWhatItHolds) {
  const TensorDesc image = TensorDesc::channels_last(DType::bf16, {8, 4096, 28, 28});
  const auto convolution = [&](const Handle& handle, ConvDirection direction) {
    const TensorDesc w = TensorDesc::channels_last(DType::bf16, {64, 4096, 3, 3});
    return ConvolutionPlan{handle, image, w, {.stride = {2, 2}}}.plan(direction);
  };
  const std::vector<std::function<Plan(const Handle&)>> makers{
      [&](const Handle& on) { return PoolingPlan{on, image, {.window = {3, 3}}}.forward_plan(); },
      [&](const Handle& on) { return PoolingPlan{on, image, {.window = {3, 3}}}.backward_plan(); },
      [&](const Handle& on) { return UnpoolingPlan{on, image, {.window = {2, 2}}}.forward_plan(); },
      [&](const Handle& on) {
        const TensorDesc samples{DType::f32, {8, 4096, 2}};
        return FractionalPoolingPlan{on, image, samples, {{25, 25}, {2, 2}}}.forward_plan();
      },
      [&](const Handle& on) {
        return DropoutPlan{on, image, {.source = NoiseKind::seed}}.forward_plan();
      },
      [&](const Handle& on) { return convolution(on, ConvDirection::fprop); },
      [&](const Handle& on) { return convolution(on, ConvDirection::dgrad); },
      [&](const Handle& on) { return convolution(on, ConvDirection::wgrad); },
      [](const Handle& on) { return SmallNetwork{5, 5}.graph.build(on); },
      [](const Handle& on) { return blocks(1, DType::f32, 8).build(on); },
      [](const Handle& on) { return blocks(53, DType::bf16, 256).build(on); },
      [](const Handle& on) { return blocks(53, DType::bf16, 256).build(on, {.unfused = true}); }};
  for (const Handle& handle : {Handle{}, handle_for(std::make_shared<RecordingGpu>())}) {
    for (std::size_t i = 0; i < makers.size(); ++i) {
      std::optional plan{makers[i](handle)};
      const auto estimate = static_cast<double>(plan->host_bytes());
      const std::int64_t with_plan = heap_bytes_held();
      plan.reset();
      const auto held = static_cast<double>(with_plan - heap_bytes_held());
      EXPECT_GT(estimate, held / 2) << "plan " << i << " on " << handle.device_name();
      EXPECT_LT(estimate, held * 2) << "plan " << i << " on " << handle.device_name();
    }
  }
}

TEST(Memory, JunkIsRefusedWithLittleBeyondACopyOfItsText) {
  struct Junk {
    std::string start;
    std::string repeated;
    std::string message;
  };
  const std::string graph = R"({"format":"sailfin graph","version":1,)";
  const std::string row = "[0,0,0,0,0,0,0,0],";
  for (const auto& [start, repeated, message] : std::vector<Junk>{
           {"[", row, "the text has more values than any part of a graph"},
           {graph + R"("other":[)", "{},", "other has more values"},
           {graph + R"("tensors":[)", row, "tensors.0. is an array; expected an object"},
           {graph + R"("tensors":[{"uid":[)", row, "tensors.0. has more values"},
           {R"({"operations":[)", R"({"kind":"sum","tensors":{"x":[]}},)", "tensors.x is"},
           {graph + R"("tensors":[{"name":")", "a", "a string or a number has over"},
           {graph + R"("tensors":[)", "\n", "line 4194305, column 1: .*unexpected end"},
           {graph + R"("tensors":[)", R"({"uid":1,"type":"f32","extents":[1,1,1,1,1,1,1,1]},)",
            "unexpected end"}}) {
    std::string text = start;
    while (text.size() < start.size() + (4 << 20)) text += repeated;
    const std::int64_t held = heap_bytes_held();
    take_heap_peak();
    EXPECT_THAT([&] { Graph::from_json(text); }, fails_with(Status::bad_argument, message));
    EXPECT_LT(take_heap_peak() - held, 3 * std::ssize(text)) << start;
  }
}

TEST(Memory, StaysFlatOverAHundredThousandNewShapes) {
  const Handle cpu;
  const Handle target = Handle::for_target("sm_90a");
  std::int64_t held = 0;
  for (int i = 0; i < 100'000; ++i) {
    if (i == 1000) held = heap_bytes_held();
    const SmallNetwork network{1 + i % 400, 1 + i / 400};
    static_cast<void>(i % 4 == 0 ? network.graph.build(target, {.dry_run = true})
                                 : network.graph.build(cpu));
  }
  EXPECT_EQ(heap_bytes_held(), held);
}

}  // namespace
}  // namespace sailfin::testing
