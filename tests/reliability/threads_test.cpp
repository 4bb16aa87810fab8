// Many threads at once, and every order of ending. The preset `threads` runs these under TSan.
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>

#include "reliability/small_network.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::testing {
namespace {

void in_sixteen_threads(const auto& body) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 16; ++i) threads.emplace_back(body, i);
}

TEST(Threads, SixteenPlanAndRunAtOnce) {
  const Handle shared{Device::cpu(), {.threads = 4}};
  const SmallNetwork common{60, 60};
  const Plan common_plan = common.graph.build(shared);
  in_sixteen_threads([&](int thread) {
    for (int round = 0; round < 12; ++round) {
      const SmallNetwork own{30 + thread, 30 + round};
      EXPECT_TRUE(own.is_computed_by(own.graph.build(round % 2 == 0 ? shared : Handle{})));
      EXPECT_TRUE(common.is_computed_by(common_plan));
      EXPECT_TRUE(common.is_computed_by(Graph::from_json(common.graph.json()).build(shared)));
      EXPECT_FALSE(common_plan.explain().empty());
    }
  });
}

TEST(Threads, SixteenPlanForOneGpu) {
  const Handle target = Handle::for_target("sm_90a");
  in_sixteen_threads([&](int thread) {
    for (int round = 0; round < 12; ++round) {
      const SmallNetwork own{30 + thread, 30 + round};
      EXPECT_FALSE(own.graph.build(target, {.dry_run = true}).kernels().empty());
    }
  });
}

TEST(Threads, EachKeepsItsOwnError) {
  in_sixteen_threads([](int thread) {
    for (int round = 0; round < 1000; ++round) {
      sailfin_descriptor none = nullptr;
      ASSERT_EQ(sailfin_create(1000 + thread, &none), SAILFIN_BAD_ARGUMENT);
      ASSERT_NE(std::string{sailfin_last_error()}.find(std::to_string(1000 + thread)),
                std::string::npos);
    }
  });
}

TEST(Ending, APlanOutlivesItsHandleGraphAndThread) {
  const SmallNetwork network{60, 60};
  const auto make = [] {
    return SmallNetwork{60, 60}.graph.build(Handle{Device::cpu(), {.threads = 3}});
  };
  Plan plan = std::async(std::launch::async, make).get();
  EXPECT_TRUE(network.is_computed_by(plan));
  std::jthread{[&, last = std::move(plan)] { EXPECT_TRUE(network.is_computed_by(last)); }};
}

/// Never destroyed, since the test is of the library's objects.
const SmallNetwork& lasting_network() { return *new SmallNetwork{60, 60}; }

void plan_and_run_or_abort() {
  static const SmallNetwork& network = lasting_network();
  if (!network.is_computed_by(network.graph.build(Handle{Device::cpu(), {.threads = 3}})))
    std::abort();
  if (network.graph.build(Handle::for_target("sm_80"), {.dry_run = true}).kernels().empty())
    std::abort();
  if (version(Library::highway).empty()) std::abort();
}

TEST(Ending, PlansAreMadeAndRunWhileTheProcessExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_in_the_middle = [] {
    // Registered first, it runs after all that the library registers.
    std::atexit(plan_and_run_or_abort);
    plan_and_run_or_abort();
    for (int i = 0; i < 3; ++i) {
      std::thread{[] {
        for (;;) plan_and_run_or_abort();
      }}.detach();
    }
    plan_and_run_or_abort();
    std::exit(0);
  };
  EXPECT_EXIT(exit_in_the_middle(), ::testing::ExitedWithCode(0), "");
}

TEST(Forking, AChildPlansAndRunsWhileItsParentIsBusy) {
  const Handle cpu{Device::cpu(), {.threads = 3}};
  const SmallNetwork network{60, 60};
  const Plan plan = network.graph.build(cpu);
  const std::jthread busy{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(network.is_computed_by(network.graph.build(cpu)));
  }};
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(network.is_computed_by(plan));
    in_child([&] {
      alarm(60);
      EXPECT_TRUE(network.is_computed_by(plan));
      EXPECT_TRUE(network.is_computed_by(network.graph.build(Handle{})));
    });
  }
}

}  // namespace
}  // namespace sailfin::testing
