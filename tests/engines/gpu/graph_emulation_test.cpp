// The kernels that run chains, run on the CPU.
#include "emulation/emulated_gpu.hpp"
#include "engines/gpu/graph_suite.hpp"

namespace sailfin::testing {
namespace {

/// Few multiprocessors, so that small tensors take several rounds.
std::shared_ptr<EmulatedGpu> small_gpu(int lanes) {
  impl::GpuInfo info = h100_info();
  info.architecture = "sm_75";
  info.multiprocessors = 2;
  return std::make_shared<EmulatedGpu>(lanes, info);
}

TEST(EmulatedGraph, RandomGraphs) {
  const auto gpu = small_gpu(32);
  GraphSuite{}.add_random(1, 12, false).add_random(2, 12, true).check(handle_for(gpu), *gpu);
}

TEST(EmulatedGraph, EveryFunctionAndReduction) {
  const auto gpu = small_gpu(32);
  expect_accurate_functions(handle_for(gpu), DType::f32);
  GraphSuite{reductions(DType::f32)}.check(handle_for(gpu), *gpu);
}

TEST(EmulatedGraph, ScalarsAtRunTime) { expect_scalars_at_run_time(handle_for(small_gpu(32))); }

TEST(EmulatedGraph, ManyCasts) {
  const auto gpu = small_gpu(32);
  casts(9, DType::f32, DType::bf16).check(handle_for(gpu));
}

TEST(EmulatedGraph, BatchNorm) {
  const auto gpu = small_gpu(64);
  GraphSuite{{normalization(TensorDesc::channels_last(DType::bf16, {5, 24, 20, 19}))}}.check(
      handle_for(gpu), *gpu);
  expect_accurate_statistics(handle_for(gpu),
                             TensorDesc::channels_first(DType::f32, {3, 2, 70, 70}));
}

TEST(EmulatedGraph, ChainsAroundPoolingAndDropout) {
  const auto gpu = small_gpu(32);
  GraphSuite{}.add_pooling_and_dropout(DType::bf16).check(handle_for(gpu), *gpu);
}

TEST(EmulatedGraph, DropoutInPlace) { expect_dropout_in_place(handle_for(small_gpu(32))); }

TEST(EmulatedGraph, ChainsAfterConvolutions) {
  const auto gpu = small_gpu(32);
  const GraphSuite suite{
      {residual_layer({.groups = 16, .bias = true}, false),
       residual_layer_backward({.stride = 2, .groups = 16}),
       residual_layer({.x = {1, 512, 2, 2}, .bias = true}, false),
       residual_layer({.type = DType::f32, .filters = 24, .bias = true}, false)}};
  for (const std::size_t i : {0, 2, 3})
    EXPECT_EQ(suite.cases[i].kernels(handle_for(gpu)).size(), 1U);
  suite.check(handle_for(gpu), *gpu);
}

TEST(EmulatedGraph, NanAndInfinityStayLocalThroughChains) {
  const auto gpu = small_gpu(32);
  GraphSuite{}.add_non_finite({.groups = 4, .bias = true}).check(handle_for(gpu), *gpu);
}

}  // namespace
}  // namespace sailfin::testing
