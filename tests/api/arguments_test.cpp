// No plan drops a pointer that it is given.
#include <gmock/gmock.h>

#include "runtime/fails_with.hpp"
#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class Arguments : public ::testing::Test {
 protected:
  using Four = std::array<float, 4>;

  /// Nothing is written either.
  void expect_refused(const std::string& pattern, const std::function<void()>& run) const {
    EXPECT_THAT(run, fails_with(Status::bad_argument, pattern));
    EXPECT_THAT(result, Each(7));
  }

  const Handle cpu;
  const TensorDesc row{DType::f32, {1, 1, 4}};
  alignas(16) const Four x{1, 2, 4, 3};
  alignas(16) const Four ones{1, 1, 1, 1};
  alignas(16) Four spare{10};
  alignas(16) Four result{7, 7, 7, 7};
  const Buffer workspace{cpu, 1 << 24};
};

TEST_F(Arguments, ConvolutionsBiasNeedsItsOption) {
  const TensorDesc w{DType::f32, {1, 1, 1}};
  const ConvolutionPlan::Fprop fprop{x.data(), ones.data(), spare.data(), result.data()};
  const ConvolutionPlan::Wgrad wgrad{x.data(), ones.data(), result.data(), spare.data()};
  const ConvolutionPlan without{cpu, row, w, {}};
  expect_refused(": bias is given.*Options::bias", [&] { without.fprop(fprop, workspace); });
  expect_refused("dbias is given.*Options::bias", [&] { without.wgrad(wgrad, workspace); });

  const ConvolutionPlan with{cpu, row, w, {}, {.bias = true}};
  expect_refused("bias.*null or missing",
                 [&] { with.fprop({x.data(), ones.data(), nullptr, result.data()}, workspace); });
  with.fprop(fprop, workspace);
  EXPECT_THAT(result, ElementsAre(11, 12, 14, 13));
  spare[0] = 0;
  with.wgrad(wgrad, workspace);
  EXPECT_EQ(spare[0], 10);
}

TEST_F(Arguments, IndicesNeedTheirOption) {
  const PoolingPlan pool{cpu, row, {.window = {2}}};
  expect_refused("indices is given.* Pooling::indices",
                 [&] { pool.forward({x.data(), result.data(), spare.data()}, workspace); });
  expect_refused("indices is given.* Pooling::indices", [&] {
    pool.backward({.indices = spare.data(), .dy = ones.data(), .dx = result.data()}, workspace);
  });
  const FractionalPoolingPlan fractional{cpu, row, {DType::f32, {1, 1, 1}}, {{2}, {2}}};
  expect_refused("indices is given.* FractionalPooling::indices", [&] {
    fractional.forward({x.data(), ones.data(), result.data(), spare.data()}, workspace);
  });
}

TEST_F(Arguments, WhatDropoutSavesNeedsItsOption) {
  const DropoutState state{cpu, {1}};
  const DropoutPlan plan{cpu, row, {.source = NoiseKind::fixed_state}};
  expect_refused("saved is given.*Dropout::save", [&] {
    plan.forward({x.data(), result.data(), state, {spare.data(), sizeof spare}}, workspace);
  });
}

TEST_F(Arguments, PoolingsBackwardAcceptsInputsThatCannotChangeDx) {
  alignas(16) Four y{};
  const PoolingPlan::Backward all{x.data(), y.data(), spare.data(), ones.data(), result.data()};
  const PoolingPlan max{cpu, row, {.window = {2}, .indices = IndexKind::pytorch}};
  max.forward({x.data(), y.data(), spare.data()}, workspace);
  max.backward(all, workspace);
  EXPECT_THAT(result, ElementsAre(0, 1, 1, 0));
  PoolingPlan{cpu, row, {.mode = PoolMode::average, .window = {2}}}.backward(all, workspace);
  EXPECT_THAT(result, Each(0.5));
  PoolingPlan{cpu, row, {.window = {2}}}.backward(
      {.x = x.data(), .y = y.data(), .dy = ones.data(), .dx = result.data()}, workspace);
  EXPECT_THAT(result, ElementsAre(0, 1, 1, 0));
}

TEST_F(Arguments, AGraphsPlanRefusesATensorThatItDoesNotReadOrStore) {
  Graph graph;
  const Tensor input = graph.input("x", row);
  const Tensor unused = graph.input("unused", row);
  const Tensor inner = add(graph, input, input);
  const Tensor output = graph.output(add(graph, inner, input));
  const Plan plan = graph.build(cpu);
  const auto with = [&](const Tensor& extra) {
    return [&] { plan.run({{input, &x}, {output, &result}, {extra, &spare}}, workspace); };
  };
  expect_refused("no operation of the graph has", with(unused));
  expect_refused("is virtual.*make it an output", with(inner));
}

}  // namespace
}  // namespace sailfin::testing
