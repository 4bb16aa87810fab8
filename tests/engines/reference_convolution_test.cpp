#include <gtest/gtest.h>

#include "runtime/fails_with.hpp"
#include "support/convolution_laws.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;
using enum ConvDirection;

const PlanOptions reference{.engine = Engine::reference};

TEST(ReferenceConvolution, ResultsDoNotDependOnTypeOrLayout) {
  Random random{1};
  for (int i = 0; i < 240 && !HasFailure(); ++i) {
    const auto direction = static_cast<ConvDirection>(i % 3);
    expect_matches_reference(
        Handle{}, random_convolution_case(random, direction, {.positions = 40}), reference);
  }
}

TEST(ReferenceConvolution, TheGradientsAreAdjointToFprop) {
  Random random{2};
  for (int i = 0; i < 100 && !HasFailure(); ++i) {
    expect_adjoint(Handle{},
                   random_convolution_case(random, fprop, {.types = {DType::f64}, .positions = 40}),
                   reference);
  }
}

TEST(ReferenceConvolution, TrueConvolutionReversesTheWeights) {
  const Handle cpu;
  const TensorDesc row{DType::f32, {1, 1, 3}};
  const ConvolutionPlan plan{
      cpu, row, row, {.pad = {2}, .mode = ConvMode::true_convolution}, {.plan = reference}};
  const TestTensor x{cpu, row, {1, 2, 3}};
  const TestTensor w{cpu, row, {1, 10, 100}};
  const TestTensor y{cpu, plan.y()};
  plan.fprop({.x = x.data(), .w = w.data(), .y = y.data()});
  EXPECT_EQ(y.values(), (Values{1, 12, 123, 230, 300}));
}

TEST(ReferenceConvolution, PassesTheOnnxEdgeCases) { expect_onnx_edges_pass(Handle{}, reference); }

class ConvolutionChecks : public ::testing::Test {
 protected:
  Tensor input(const Dims& extents, DType type = DType::f32) {
    return graph.input("", {type, extents});
  }

  static auto rejected(const std::string& pattern) {
    return fails_with(Status::bad_argument, pattern);
  }

  Graph graph;
  Tensor x = input({2, 6, 8, 8});
  Tensor w = input({4, 6, 3, 3});
  Tensor dy = input({2, 4, 6, 6});
};

TEST_F(ConvolutionChecks, ChannelsMustFitTheGroups) {
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.groups = 4}); },
              rejected("x has 6 channels, which 4 groups"));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.groups = 3}); },
              rejected("w has 4 filters, which 3 groups"));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.groups = 2}); },
              rejected("x has 6 channels, but w .* takes 12"));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.groups = 0}); }, rejected("groups is 0"));
  EXPECT_THAT([&] { conv_transpose(graph, x, w, {}); },
              rejected("dy has 6 channels, but w has 4 filters"));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {}, input({6})); },
              rejected("bias has extents .6.; expected .4."));
}

TEST_F(ConvolutionChecks, ShapesMustFitTheForwardFormula) {
  EXPECT_THAT(
      [&] { conv_dgrad(graph, dy, w, {DType::f32, {2, 6, 8, 9}}, {}); },
      rejected("dy has extents .2, 4, 6, 6., but dx .2, 6, 8, 9. and w .* give .2, 4, 6, 7."));
  EXPECT_THAT([&] { conv_wgrad(graph, dy, x, {DType::f32, {4, 6, 2, 3}}, {}); },
              rejected("dw .4, 6, 2, 3. give .2, 4, 7, 6."));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.dilation = {4, 1}}); },
              rejected("axis 0 has no output"));
  EXPECT_THAT([&] { conv_fprop(graph, x, input({4, 6, 3}), {}); },
              rejected("x has rank 4, but w has rank 3"));
  EXPECT_THAT([&] { conv_fprop(graph, x, input({0, 6, 3, 3}), {}); }, rejected("none may be 0"));
  EXPECT_THAT([&] { conv_transpose(graph, dy, w, {}, {.output_padding = {0, 1}}); },
              rejected("output_padding is 1"));
  EXPECT_THAT([&] { conv_transpose(graph, dy, w, {.pad = {4, 0}}); },
              rejected("axis 0 has no output"));
  EXPECT_THAT([&] { conv_transpose(graph, dy, w, {.stride = {INT64_MAX, 1}}); },
              rejected("overflows"));
}

TEST_F(ConvolutionChecks, TypesMustAgree) {
  EXPECT_THAT([&] { conv_fprop(graph, x, input({4, 6, 3, 3}, DType::bf16), {}); },
              rejected("w has type bf16, but x has type f32"));
  EXPECT_THAT([&] { conv_wgrad(graph, dy, x, {DType::f64, {4, 6, 3, 3}}, {}); },
              rejected("dw has type f64, but dy has type f32"));
  EXPECT_THAT([&] { conv_fprop(graph, x, w, {.compute = DType::f64}); },
              fails_with(Status::not_supported, "compute_type is f64, but f32 tensors"));
}

TEST_F(ConvolutionChecks, AVirtualTensorCannotAccumulate) {
  conv_dgrad(graph, dy, w, x.desc(), {.accumulate = true});
  EXPECT_THAT([&] { return graph.build(Handle{}, reference); }, rejected("dx.* is virtual"));
}

TEST_F(ConvolutionChecks, PackedWeightsServeOnlyTheirOwnDirection) {
  const Tensor packed = pack_weights(graph, w);
  EXPECT_THAT([&] { conv_dgrad(graph, dy, packed, x.desc(), {}); },
              rejected("packed for fprop .* not for dgrad"));
  EXPECT_THAT([&] { conv_fprop(graph, packed, w, {}); },
              rejected("x cannot have the opaque layout"));
}

TEST_F(ConvolutionChecks, TheResultKeepsTheLayoutOfOneChannelOrOnePosition) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    const Tensor grey = graph.input("x", layout(DType::f32, {2, 1, 8, 8}));
    EXPECT_EQ(conv_fprop(graph, grey, input({4, 1, 3, 3}), {}).desc(),
              layout(DType::f32, {2, 4, 6, 6}));
    const Tensor point = graph.input("x", layout(DType::f32, {2, 4, 1, 1}));
    EXPECT_EQ(conv_transpose(graph, point, w, {}).desc(), layout(DType::f32, {2, 6, 3, 3}));
  }
}

}  // namespace
}  // namespace sailfin::testing
