// The kernels that convolution chooses, for GPUs that are not here.
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "emulation/recording_gpu.hpp"
#include "runtime/fails_with.hpp"
#include "support/convolution_cases.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

Handle recorder() { return handle_for(std::make_shared<RecordingGpu>()); }

/// The batch and the image are up to twice the layer's.
ConvolutionCase at_random_size(Random& random, const nlohmann::json& layer, ConvDirection direction,
                               TensorDesc (*layout)(DType, Dims)) {
  Dims x = layer["x"];
  const Dims w = layer["w"];
  const Dims dilation = layer["dilation"];
  x[0] = between(random, 1, 2 * x[0]);
  for (std::size_t i = 2; i < x.size(); ++i)
    x[i] = between(random, w[i] * dilation[i - 2], 2 * x[i]);
  return {direction,
          layout(DType::bf16, x),
          layout(DType::bf16, w),
          {.stride = layer["stride"],
           .pad = layer["pad"],
           .dilation = dilation,
           .groups = layer["groups"]}};
}

void expect_few_compiles(const impl::GpuInfo& info, int sizes, bool with_groups) {
  Random random{1};
  for (const auto& layer : nlohmann::json::parse(std::ifstream{"bench/suites/conv.json"})) {
    if (layer["groups"] != 1 && !with_groups) continue;
    for (const auto layout : {TensorDesc::channels_last, TensorDesc::channels_first}) {
      for (const auto direction :
           {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
        const auto gpu = std::make_shared<RecordingGpu>(info);
        const Handle handle = handle_for(gpu);
        for (int i = 0; i < sizes; ++i)
          plan_convolution(handle, at_random_size(random, layer, direction, layout));
        std::string names;
        for (const auto& request : gpu->requests()) names += "\n" + request.instantiation;
        EXPECT_LE(gpu->requests().size(), 8) << layer["name"] << names;
      }
    }
  }
}

TEST(ChosenConvolution, ALayerNeedsFewCompilesAtAnySize) {
  expect_few_compiles(h100_info(), 1000, true);
}

TEST(ChosenConvolution, ADenseLayerNeedsFewCompilesOnAda) {
  expect_few_compiles(impl::describe_target("sm_89"), 200, false);
}

TEST(ChosenConvolution, TheWorkspaceIsAtMostTheTensorsAnd64Megabytes) {
  Random random{1};
  const Handle handle = recorder();
  for (int i = 0; i < 3000; ++i) {
    const ConvolutionCase problem =
        random_convolution_case(random, static_cast<ConvDirection>(i % 3),
                                {.batches = {1, 64},
                                 .groups = {1, 1, 32},
                                 .group_channels = {1, 3, 9, 200},
                                 .group_filters = {1, 3, 9, 200},
                                 .positions = 100'000});
    const std::size_t tensors = problem.x.packed().bytes() + problem.w.packed().bytes() +
                                problem.y.value().packed().bytes();
    EXPECT_LE(plan_convolution(handle, problem, {.dry_run = true}).workspace_bytes(),
              tensors + 64'000'000)
        << describe(problem);
  }
}

/// The time of the kernel that was taken, from the explanation.
double modelled_microseconds(const Plan& plan) {
  const std::string lines = plan.explain();
  constexpr std::string_view marker = "modelled at ";
  return std::stod(lines.substr(lines.find(marker, lines.find("took ")) + marker.size()));
}

TEST(ChosenConvolution, NoProblemIsModelledFarSlowerThanItsUsefulWork) {
  // An H100's memory, and its ordinary arithmetic, in a microsecond.
  constexpr double bytes = 2.9e6;
  constexpr double products = 3e7;
  constexpr double launch = 2;
  int slow = 0;
  Random random{1};
  const Handle handle = recorder();
  for (int i = 0; i < 3000; ++i) {
    const ConvolutionCase problem =
        random_convolution_case(random, static_cast<ConvDirection>(i % 3),
                                {.types = {DType::bf16, DType::f32},
                                 .layouts = {Layout::channels_first, Layout::channels_last},
                                 .axes = {1, 1, 2, 2, 3},
                                 .batches = {1, 4, 32},
                                 .groups = {1, 1, 1, 3, 40},
                                 .group_channels = {1, 1, 3, 20, 130},
                                 .group_filters = {1, 1, 3, 20, 130},
                                 .windows = {1, 2, 3, 7, 16, 40},
                                 .strides = {1, 1, 2, 5, 16, 32},
                                 .dilations = {1, 1, 1, 2, 9},
                                 .positions = 100'000});
    const TensorDesc& y = problem.y.value();
    const auto moved = static_cast<double>(problem.x.bytes() + problem.w.bytes() + y.bytes());
    const auto count = [](const Dims& extents) {
      return std::reduce(extents.begin() + 1, extents.end(), 1.0, std::multiplies<double>{});
    };
    const double useful =
        static_cast<double>(y.extents[0]) * count(y.extents) * count(problem.w.extents);
    const Plan plan = plan_convolution(handle, problem, {.dry_run = true});
    const double factor =
        modelled_microseconds(plan) / (launch + std::max(moved / bytes, useful / products));
    EXPECT_LE(factor, 200) << plan.explain();
    slow += factor > 25 ? 1 : 0;
  }
  EXPECT_LE(slow, 30);
}

TEST(ChosenConvolution, AWorkspaceLimitIsMetOrExplained) {
  ConvolutionCase problem{.x = {DType::f16, {8, 64, 30, 30}}, .w = {DType::f16, {32, 64, 3, 3}}};
  EXPECT_GT(plan_convolution(recorder(), problem).workspace_bytes(), 0);
  EXPECT_EQ(plan_convolution(recorder(), problem, {.workspace_limit = 0}).workspace_bytes(), 0);
  problem.direction = ConvDirection::wgrad;
  EXPECT_EQ(plan_convolution(recorder(), problem, {.workspace_limit = 0}).workspace_bytes(), 0);
  EXPECT_THAT(
      [&] {
        plan_convolution(recorder(), problem, {.kernel = "conv_mma", .workspace_limit = 100});
      },
      fails_with(Status::not_supported,
                 "dw=f16.32, 64, 3, 3.*needs [0-9]+ bytes of workspace, and the limit is 100"));
}

TEST(ChosenConvolution, TheWgradOfAnEmptyBatchTakesTheGeneralKernel) {
  // A stem, patches, a depthwise layer and a dense one.
  for (const auto& [channels, stride, groups] :
       {std::array{3, 1, 1}, {3, 4, 1}, {32, 1, 32}, {32, 1, 1}}) {
    const ConvolutionPlan plan{recorder(),
                               {DType::f16, {0, channels, 16, 16}},
                               {DType::f16, {32, channels / groups, 4, 4}},
                               {.stride = {stride, stride}, .groups = groups}};
    EXPECT_THAT(plan.plan(ConvDirection::wgrad).kernels().at(0).name,
                ::testing::StartsWith("conv_general"));
  }
}

TEST(ChosenConvolution, OnlySmallPointwiseLayersAreSkinnyAndTheyTakeOneLaunch) {
  for (const auto direction : {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
    ConvolutionCase problem{.direction = direction,
                            .x = {DType::bf16, {8, 121, 1, 1}},
                            .w = {DType::bf16, {30, 121, 1, 1}},
                            .bias = true};
    const auto gpu = std::make_shared<RecordingGpu>();
    EXPECT_THAT(plan_convolution(handle_for(gpu), problem).kernels().at(0).name,
                ::testing::StartsWith("conv_skinny"));
    EXPECT_EQ(gpu->requests().size(), 1U);
    problem.x = TensorDesc::channels_last(DType::bf16, {8, 736, 7, 7});
    problem.w = {DType::bf16, {256, 736, 1, 1}};
    EXPECT_THAT(plan_convolution(recorder(), problem).kernels().at(0).name,
                ::testing::StartsWith("conv_hopper"));
  }
}

TEST(ChosenConvolution, NarrowGroupsAreUsedWhereTheyLie) {
  for (const auto layout : {TensorDesc::channels_last, TensorDesc::channels_first}) {
    for (const auto& [side, width, stride] :
         {std::array<std::int64_t, 3>{56, 4, 1}, {56, 8, 2}, {14, 16, 1}, {7, 2, 1}}) {
      for (const auto direction :
           {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
        const ConvolutionCase problem{direction,
                                      layout(DType::bf16, {256, 32 * width, side, side}),
                                      layout(DType::bf16, {32 * width, width, 3, 3}),
                                      {.stride = {stride, stride}, .pad = {1, 1}, .groups = 32}};
        const Plan plan = plan_convolution(recorder(), problem);
        const bool is_long = side > 7 && direction != ConvDirection::wgrad;
        const bool suits_hopper = problem.x.strides[1] == 1 && (stride > 1 || is_long);
        EXPECT_THAT(plan.kernels().at(0).name,
                    ::testing::StartsWith(suits_hopper ? "conv_hopper" : "conv_groups"));
        // Partial sums or merged weights, but no copy of a tensor.
        const bool needs_room = suits_hopper || direction == ConvDirection::wgrad;
        EXPECT_LE(plan.workspace_bytes(), needs_room ? problem.x.bytes() - 1 : 0)
            << describe(problem);
      }
    }
  }
}

TEST(ChosenConvolution, GroupsInPlanesAreNotCopied) {
  struct Layer {
    DType type;
    bool tf32;
    std::int64_t width;
    const char* kernel;
  };
  for (const auto& [type, tf32, width, kernel] : {Layer{DType::f16, false, 3, "conv_groups"},
                                                  {DType::f16, false, 24, "conv_groups"},
                                                  {DType::f16, false, 32, "conv_groups"},
                                                  {DType::f32, true, 4, "conv_groups"},
                                                  {DType::f32, true, 16, "conv_groups"},
                                                  {DType::f32, false, 4, "conv_planes"},
                                                  {DType::f32, false, 14, "conv_planes"},
                                                  {DType::f32, false, 24, "conv_planes"}}) {
    for (const auto direction :
         {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
      const ConvolutionCase problem{direction,
                                    TensorDesc::channels_first(type, {128, 16 * width, 28, 28}),
                                    {type, {16 * width, width, 3, 3}},
                                    {.pad = {1, 1}, .groups = 16}};
      const Plan plan = plan_convolution(recorder(), problem, {.allow_tf32 = tf32});
      EXPECT_THAT(plan.kernels().at(0).name, ::testing::StartsWith(kernel)) << describe(problem);
      EXPECT_EQ(plan.kernels().at(0).guarantees.tf32, tf32);
      EXPECT_LE(plan.workspace_bytes(),
                direction == ConvDirection::wgrad ? problem.x.bytes() / 2 : 0)
          << describe(problem);
    }
  }
}

TEST(ChosenConvolution, DepthwisePlanesWithShortRowsAreNotCopied) {
  for (const DType type : {DType::f16, DType::f32}) {
    for (const std::int64_t window : {3, 7}) {
      for (const std::int64_t side : {2, 4, 7, 10, 19}) {
        const ConvolutionCase problem{
            .x = TensorDesc::channels_first(type, {8, 96, side, side}),
            .w = {type, {96, 1, window, window}},
            .convolution = {.pad = {window / 2, window / 2}, .groups = 96}};
        const Plan plan = plan_convolution(recorder(), problem, {.allow_tf32 = true});
        EXPECT_EQ(plan.workspace_bytes(), 0) << describe(problem);
        EXPECT_FALSE(plan.kernels().at(0).guarantees.tf32) << describe(problem);
        EXPECT_GT(plan_convolution(recorder(), problem, {.kernel = "conv_depthwise<pixels"})
                      .workspace_bytes(),
                  0)
            << describe(problem);
      }
    }
  }
}

TEST(ChosenConvolution, AStageTakesOnlyTheImagesThatFit) {
  for (std::int64_t pad = 0; pad < 50; ++pad) {
    const ConvolutionCase problem{ConvDirection::dgrad,
                                  {DType::f32, {32, 8, 4, 4}},
                                  {DType::f32, {8, 1, 3, 3}},
                                  {.pad = {pad, pad}, .groups = 8}};
    const Plan plan = plan_convolution(recorder(), problem, {.allow_tf32 = true});
    EXPECT_THAT(plan.kernels().at(0).name, ::testing::StartsWith("conv_depthwise")) << pad;
    EXPECT_FALSE(plan.kernels().at(0).guarantees.tf32) << pad;
  }
}

TEST(ChosenConvolution, Tf32OnlyWhenAllowed) {
  for (const auto direction : {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
    for (const std::int64_t channels : {3, 64}) {
      const ConvolutionCase problem{
          direction, {DType::f32, {8, channels, 30, 30}}, {DType::f32, {32, channels, 3, 3}}};
      for (const bool allowed : {false, true}) {
        EXPECT_EQ(plan_convolution(recorder(), problem, {.allow_tf32 = allowed})
                      .kernels()
                      .at(0)
                      .guarantees.tf32,
                  allowed);
      }
    }
  }
}

}  // namespace
}  // namespace sailfin::testing
