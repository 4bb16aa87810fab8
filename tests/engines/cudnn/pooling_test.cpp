// The cuDNN engine's pooling: what it refuses, with no GPU, and what it computes, with one.
#include <cstdlib>

#include "emulation/recording_gpu.hpp"
#include "engines/cudnn/need_cudnn.hpp"
#include "engines/cudnn/tensors.hpp"
#include "runtime/fails_with.hpp"
#include "support/gpu_handles.hpp"
#include "support/pooling_cases.hpp"

namespace sailfin::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ExitedWithCode;
using enum PoolMode;

const PlanOptions dry_cudnn{.engine = Engine::cudnn, .dry_run = true};
const TensorDesc image = TensorDesc::channels_last(DType::f16, {2, 8, 12, 12});

PoolingPlan plan(const TensorDesc& x, const Pooling& pooling, const PoolingLayouts& layouts = {}) {
  return {handle_for(std::make_shared<RecordingGpu>()),
          x,
          pooling,
          {.layouts = layouts, .plan = dry_cudnn}};
}

void expect_refused(const std::string& reason, const TensorDesc& x, const Pooling& pooling,
                    const PoolingLayouts& layouts = {}) {
  EXPECT_THAT([&] { plan(x, pooling, layouts); }, fails_with(Status::not_supported, reason));
}

TEST(CudnnPooling, RefusesWindowsThatItLacksOrGetsWrong) {
  expect_refused("no Lp", image, {.mode = lp, .window = {2, 2}});
  expect_refused("no fixed divisor", image, {.mode = average, .window = {2, 2}, .divisor = 3});
  expect_refused("no indices", image, {.window = {2, 2}, .indices = IndexKind::compact});
  expect_refused("no dilation", image, {.window = {2, 2}, .dilation = {1, 2}});
  expect_refused("unequal sizes", image, {.mode = average, .adaptive = {6, 5}});
  expect_refused("unequal sizes", image, {.mode = average, .adaptive = {24, 12}});
  expect_refused("only pads", image, {.window = {2, 2}, .pad = {0, 2}});
  expect_refused("ceil mode", image,
                 {.mode = average, .window = {5, 5}, .ceil_mode = true, .count_pads = true});
  expect_refused("32 bits", image, {.window = {2, 2}, .stride = {1, 1L << 32}});
  expect_refused("2.31 taps", image, {.window = {1 << 16, 1 << 16}, .pad = {1 << 15, 1 << 15}});
}

TEST(CudnnPooling, RefusesTensorsThatItCannotTake) {
  const Pooling halve{.window = {2, 2}};
  expect_refused("floating-point", {DType::i8, {2, 8, 12, 12}}, halve);
  expect_refused("3 spatial axes", {DType::f32, {2, 8, 2, 2, 2, 2}}, {.global = true});
  expect_refused("2.31 elements", {DType::f16, {1 << 16, 8, 64, 64}}, halve);
  expect_refused("aligned", {DType::f32, {2, 8, 12, 12}, {}, 4}, halve);
  expect_refused("packed", {DType::f32, {2, 8, 12, 12}, {2048, 256, 16, 1}}, halve);
  expect_refused("packed", image, halve, {.y = TensorDesc{DType::f16, {2, 8, 6, 6}}});
  expect_refused("packed", image, halve, {.dx = TensorDesc{DType::f16, image.extents}});
}

TEST(CudnnPooling, RefusesMaxBackwardWithoutY) {
  Graph graph;
  const Tensor dy = graph.input("dy", TensorDesc::channels_last(DType::f16, {2, 8, 6, 6}));
  graph.output(pool_backward(graph, dy, {.x = graph.input("x", image)}, {.window = {2, 2}}));
  EXPECT_THAT([&] { return graph.build(handle_for(std::make_shared<RecordingGpu>()), dry_cudnn); },
              fails_with(Status::not_supported, "needs y as well as x"));
}

TEST(CudnnPooling, TakesCommonLayers) {
  SAILFIN_NEED_CUDNN();
  for (const Pooling& pooling : {
           Pooling{.window = {3, 3}, .stride = {2, 2}, .pad = {1, 1}},
           Pooling{.window = {3, 3}, .stride = {2, 2}, .ceil_mode = true},
           Pooling{.mode = average, .window = {3, 3}, .pad = {1, 1}, .count_pads = true},
           Pooling{.mode = average, .adaptive = {3, 4}},
           Pooling{.mode = average, .global = true},
       }) {
    const KernelInfo kernel = plan(image, pooling).backward_plan().kernels().at(0);
    EXPECT_EQ(kernel.engine, Engine::cudnn);
    EXPECT_EQ(kernel.name, pooling.mode == max ? "cudnn_pool<max>" : "cudnn_pool<average>");
    EXPECT_TRUE(kernel.guarantees.bit_stable);
  }
}

TEST(CudnnPooling, SaysHowToInstallAMissingLibrary) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has looked for nothing.
  const auto without_cudnn = [] {
    setenv("SAILFIN_CUDNN", "/absent/libcudnn.so.9", 1);
    expect_refused("cuDNN 9 is missing.*absent.*pip install", image, {.window = {2, 2}});
    std::exit(::testing::Test::HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(without_cudnn(), ExitedWithCode(0), "");
}

TEST(CudnnShape, MakesOneAxisARowAndSpellsTheLayoutOut) {
  using impl::cudnn::Layout;
  const impl::Tensor line{.extents = {2, 3, 5}};
  const impl::cudnn::Shape last{line, Layout::channels_last};
  EXPECT_THAT(std::span{last.extents}, ElementsAre(2, 3, 1, 5));
  EXPECT_THAT(std::span{last.strides}, ElementsAre(15, 1, 15, 3));
  const impl::cudnn::Shape first{line, Layout::channels_first};
  EXPECT_THAT(std::span{first.strides}, ElementsAre(15, 5, 5, 1));
}

class GpuCudnnPooling : public ::testing::Test {
 protected:
  void SetUp() override {
    SAILFIN_NEED_GPU();
    SAILFIN_NEED_CUDNN();
  }

  /// Random sizes, pads and ceil mode, less the few that it refuses.
  static void check(const std::vector<Pooling>& poolings, const std::vector<DType>& types,
                    Data data, Passes passes) {
    const Handle gpu{Device::cuda()};
    Random random{1};
    int checked = 0;
    for (const Pooling& pooling : poolings) {
      for (int i = 0; i < 16 && !HasFailure(); ++i) {
        PoolingCase problem = random_layer(random, pooling, pick(random, types), i % 2 == 0,
                                           pick<std::int64_t>(random, {1, 3, 8, 32}));
        problem.x.alignment = 16;
        problem.data = data;
        if (!is_taken(problem)) continue;
        expect_matches_reference(gpu, problem, {.engine = Engine::cudnn}, passes);
        ++checked;
      }
    }
    EXPECT_TRUE(HasFailure() || checked > 8 * std::ssize(poolings)) << checked;
  }

  static bool is_taken(const PoolingCase& problem) try {
    plan(problem.x, problem.pooling);
    return true;
  } catch (const Error&) {
    return false;
  }

  static std::vector<Pooling> layers(PoolMode mode) {
    return {{.mode = mode, .window = {2, 2}},
            {.mode = mode, .window = {3, 3}, .stride = {2, 2}, .count_pads = mode == average},
            {.mode = mode, .window = {5, 3}, .stride = {1, 1}},
            {.mode = mode, .window = {4}, .stride = {3}},
            {.mode = mode, .window = {3, 2, 3}, .stride = {2, 2, 1}},
            {.mode = mode, .global = true}};
  }

  const std::vector<DType> all_types{DType::f16, DType::bf16, DType::f32, DType::f64};
  const std::vector<DType> wide_types{DType::f32, DType::f64};
  const std::vector<DType> narrow_types{DType::f16, DType::bf16};
};

TEST_F(GpuCudnnPooling, MaxForward) { check(layers(max), all_types, Data::real, Passes::forward); }

TEST_F(GpuCudnnPooling, AverageForward) {
  check(layers(average), all_types, Data::real, Passes::forward);
}

TEST_F(GpuCudnnPooling, MaxBackward) {
  check(layers(max), wide_types, Data::real, Passes::backward);
}

TEST_F(GpuCudnnPooling, AverageBackward) {
  check(layers(average), wide_types, Data::real, Passes::backward);
}

TEST_F(GpuCudnnPooling, MaxBackwardIn16Bits) {
  check(layers(max), narrow_types, Data::real, Passes::backward);
}

TEST_F(GpuCudnnPooling, AverageBackwardIn16Bits) {
  check(layers(average), narrow_types, Data::real, Passes::backward);
}

TEST_F(GpuCudnnPooling, TheFirstTieTakesTheGradient) {
  check(layers(max), wide_types, Data::ties, Passes::backward);
}

}  // namespace
}  // namespace sailfin::testing
