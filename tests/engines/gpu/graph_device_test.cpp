// Graphs of many operations on a real device.
#include "engines/gpu/graph_suite.hpp"
#include "runtime/cuda/cuda.hpp"

namespace sailfin::testing {
namespace {

class GpuGraph : public ::testing::Test {
 protected:
  void SetUp() override { SAILFIN_NEED_GPU(); }

  static void check(const GraphSuite& suite) {
    suite.check(Handle{Device::cuda()}, *impl::open_cuda_device(0));
  }
};

TEST_F(GpuGraph, RandomChains) { check(GraphSuite{}.add_random(1, 40, false)); }
TEST_F(GpuGraph, RandomGraphs) { check(GraphSuite{}.add_random(2, 25, true)); }

TEST_F(GpuGraph, EveryFunctionAndReduction) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    SCOPED_TRACE(name(type));
    expect_accurate_functions(Handle{Device::cuda()}, type);
    check({reductions(type)});
  }
}

TEST_F(GpuGraph, ScalarsAtRunTime) { expect_scalars_at_run_time(Handle{Device::cuda()}); }

TEST_F(GpuGraph, DropoutInPlace) { expect_dropout_in_place(Handle{Device::cuda()}); }

TEST_F(GpuGraph, ManyCasts) {
  check({{casts(70, DType::f32, DType::bf16), casts(5, DType::f16, DType::f32)}});
}

TEST_F(GpuGraph, LayersOfNetworks) {
  check(
      GraphSuite{}
          .add_layer({.x = {3, 3, 40, 40}, .filters = 32, .stride = 2})
          .add_layer(
              {.type = DType::f16, .x = {2, 24, 15, 15}, .filters = 24, .stride = 2, .groups = 24})
          .add_layer({.x = {2, 48, 50}, .filters = 48, .window = 5, .groups = 48, .bias = true})
          .add_layer({.x = {1, 512, 3, 3}, .filters = 64, .bias = true})
          .add_layer({.x = {4, 72, 17, 13}, .filters = 40, .stride = 2}));
}

TEST_F(GpuGraph, ChainsAfterEveryHopperTile) {
  if (Handle{Device::cuda()}.architecture() != "sm_90a") GTEST_SKIP() << "it needs a Hopper GPU";
  for (const auto& [tile, filters] :
       std::vector<std::pair<std::string, std::int64_t>>{{"128x16", 8},
                                                         {"384x32", 32},
                                                         {"384x96", 88},
                                                         {"256x128", 128},
                                                         {"192x192", 384},
                                                         {"128x256", 248}}) {
    const GraphSuite suite{
        {residual_layer({.x = {3, 8, 21, 19}, .filters = filters, .bias = true}, false),
         residual_layer({.x = {3, 8, 21, 19}, .filters = filters, .bias = true}, true)},
        {.kernel = "conv_hopper<" + tile}};
    EXPECT_EQ(suite.cases[0].kernels(Handle{Device::cuda()}, suite.options).size(), 1U) << tile;
    EXPECT_EQ(suite.cases[1].kernels(Handle{Device::cuda()}, suite.options).size(), 2U) << tile;
    check(suite);
  }
}

TEST_F(GpuGraph, StatisticsOfManyTiles) {
  if (Handle{Device::cuda()}.architecture() != "sm_90a") GTEST_SKIP() << "it needs a Hopper GPU";
  // A block keeps its columns in the first, and changes them in the second.
  check({{residual_layer({.x = {50, 8, 20, 20}, .filters = 64, .window = 1}, true),
          residual_layer({.x = {12, 8, 20, 20}, .filters = 320, .window = 1}, true)},
         {.kernel = "conv_hopper<128x64"}});
  expect_accurate_statistics_after(Handle{Device::cuda()}, DType::f16);
  expect_accurate_statistics_after(Handle{Device::cuda()}, DType::bf16);
  expect_accurate_statistics_after(Handle{Device::cuda()}, DType::f32, {.allow_tf32 = true});
}

TEST_F(GpuGraph, ChainsAfterPortableKernels) {
  check({{residual_layer({.x = {3, 8, 21, 19}, .filters = 72, .bias = true}, false),
          residual_layer_backward({.stride = 2})},
         {.kernel = "conv_mma"}});
  check(GraphSuite{}.add_layer({.type = DType::f32, .x = {3, 8, 21, 19}, .filters = 72}));
}

TEST_F(GpuGraph, NanAndInfinityStayLocalThroughChains) {
  check(GraphSuite{}.add_non_finite({.x = {3, 3, 40, 40}, .filters = 32, .stride = 2}));
  for (const char* kernel : {"conv_hopper", "conv_mma", "conv_tiled"}) {
    const std::string architecture = Handle{Device::cuda()}.architecture();
    if (std::string_view{kernel} != "conv_tiled" && architecture != "sm_90a") continue;
    check(GraphSuite{.options = {.kernel = kernel}}
              .add_non_finite({.x = {3, 128, 21, 19}, .filters = 128, .groups = 32, .bias = true})
              .add_non_finite({.x = {1, 400, 5, 5}, .filters = 400, .groups = 2}));
  }
}

TEST_F(GpuGraph, ChainsAroundPoolingAndDropout) {
  check(GraphSuite{}.add_pooling_and_dropout(DType::bf16).add_pooling_and_dropout(DType::f64));
}

TEST_F(GpuGraph, BatchNormIsAccurateAndRepeats) {
  const Handle gpu{Device::cuda()};
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    expect_accurate_statistics(gpu, layout(DType::f32, {16, 4, 200, 200}));
    const GraphCase problem = normalization(layout(DType::bf16, {8, 40, 56, 56}));
    problem.check(gpu);
    EXPECT_EQ(problem.run(gpu), problem.run(gpu));
  }
}

}  // namespace
}  // namespace sailfin::testing
