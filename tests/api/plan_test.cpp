// Graphs, plans and the checks of a run.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include "runtime/fails_with.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;

/// Two poolings, with a virtual tensor between them.
class TwoSteps : public ::testing::Test {
 protected:
  Handle cpu;
  Graph graph;
  Tensor x = graph.input("image", {DType::f32, {1, 1, 8}});
  Tensor between = pool(graph, x, {.window = {2}}).y;
  Tensor y = graph.output(pool(graph, between, {.mode = PoolMode::average, .window = {2}}).y);
  Plan plan = graph.build(cpu);
  TestTensor input{cpu, x.desc(), {1, 2, 4, 3, 5, 6, 8, 7}};
  TestTensor output{cpu, y.desc()};
  Buffer workspace{cpu, plan.workspace_bytes()};
};

TEST_F(TwoSteps, Runs) {
  plan.run({{x, input.data()}, {y, output.data()}}, workspace);
  EXPECT_EQ(output.values(), (Values{3, 7}));
  ASSERT_EQ(plan.kernels().size(), 2U);
  EXPECT_EQ(plan.kernels()[0].engine, Engine::cpu);
  EXPECT_THAT(plan.explain(), ::testing::HasSubstr("refused pool_planes"));
}

TEST_F(TwoSteps, ARefusedRunWritesNothing) {
  const auto run = [&](void* from, void* to, Workspace room) {
    return [=, this] { plan.run({{x, from}, {y, to}}, room); };
  };
  void* const in = input.data();
  EXPECT_THAT(run(nullptr, output.data(), workspace),
              fails_with(Status::bad_argument, "image.*null"));
  EXPECT_THAT(run(static_cast<char*>(in) + 4, output.data(), workspace),
              fails_with(Status::bad_argument, "misaligned"));
  EXPECT_THAT(run(in, output.data(), {workspace.data(), 15}),
              fails_with(Status::bad_argument, "workspace has 15"));
  EXPECT_THAT([&] { plan.run({{x, in}, {y, output.data()}, {between, in}}, workspace); },
              fails_with(Status::bad_argument, "virtual"));
  EXPECT_TRUE(output.untouched());
}

TEST_F(TwoSteps, OptionsAreObeyed) {
  EXPECT_THAT([&] { return graph.build(cpu, {.workspace_limit = 0}); },
              fails_with(Status::not_supported, "workspace"));
  EXPECT_THAT([&] { return graph.build(cpu, {.engine = Engine::gpu}); },
              fails_with(Status::not_supported, "cpu handle"));
  EXPECT_EQ(graph.build(cpu, {.kernel = "pool_general"}).kernels()[0].name, "pool_general");
  const Plan dry = graph.build(cpu, {.dry_run = true});
  EXPECT_THAT([&] { dry.run({{x, input.data()}, {y, output.data()}}, workspace); },
              fails_with(Status::not_initialized, "dry run"));
}

/// Large enough for several threads. Returns whether the result is right.
bool pools_correctly(const PoolingPlan& plan) {
  const std::vector<float> x(64 << 12, 2);
  std::vector<float> y(x.size() / 4);
  plan.forward({.x = x.data(), .y = y.data()});
  return y == std::vector<float>(y.size(), 2);
}

PoolingPlan large_plan(const Handle& handle) {
  return {handle, {DType::f32, {1, 64, 64, 64}}, {.window = {2, 2}}, {Passes::forward}};
}

TEST(Plan, OutlivesItsHandleAndRunsFromManyThreads) {
  const PoolingPlan plan = large_plan(Handle{Device::cpu(), {.threads = 3}});
  std::vector<std::future<bool>> runs;
  for (int i = 0; i < 16; ++i)
    runs.push_back(std::async(std::launch::async, pools_correctly, plan));
  for (auto& run : runs) EXPECT_TRUE(run.get());
}

TEST(Plan, RunsInAForkedChild) {
  const PoolingPlan plan = large_plan(Handle{Device::cpu(), {.threads = 3}});
  ASSERT_TRUE(pools_correctly(plan));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(pools_correctly(plan) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Plan, RefusesAnOutputOverItsInput) {
  const Handle cpu;
  const TensorDesc desc{DType::f32, {1, 1, 4}};
  const TestTensor x{cpu, desc, {1, 2, 3, 4}};
  EXPECT_THAT([&] { PoolingPlan(cpu, desc, {.window = {2}}).forward({x.data(), x.data()}); },
              fails_with(Status::bad_argument, "overlaps"));
  EXPECT_EQ(x.values(), (Values{1, 2, 3, 4}));
}

TEST(Plan, AnEmptyBatchNeedsNoPointers) {
  const PoolingPlan plan{Handle{}, {DType::f32, {0, 3, 8}}, {.window = {2}}};
  EXPECT_EQ(plan.y().extents, (Dims{0, 3, 4}));
  EXPECT_NO_THROW(plan.forward({}));
}

TEST(Plan, ChoosesLayoutsOfVirtualTensorsOnlyWhenAsked) {
  Graph graph;
  const Tensor x = graph.input("x", TensorDesc::channels_first(DType::f32, {2, 4, 3, 5}));
  const Tensor w = graph.input("w", {DType::f32, {4, 4, 1, 1}});
  graph.output(conv_fprop(graph, activate(graph, conv_fprop(graph, x, w, {}), {}), w, {}));
  const auto inner = ::testing::HasSubstr("x=f32[2, 4, 3, 5]/[60, 1, 20, 4]");
  EXPECT_THAT(graph.build(Handle{}).explain(), ::testing::Not(inner));
  EXPECT_THAT(graph.build(Handle{}, {.choose_layouts = true}).explain(), inner);
}

}  // namespace
}  // namespace sailfin::testing
