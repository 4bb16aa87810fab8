#include "runtime/seats.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <memory>

namespace sailfin::impl {
namespace {

cpu_set_t own_affinity() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

class SeatsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "it needs two cores";
  }
  void TearDown() override { sched_setaffinity(0, sizeof allowed, &allowed); }

  /// Seats threads 0 and 1 on this core and keeps the caller there.
  int occupy_this_core() {
    const int core = sched_getcpu();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    sched_setaffinity(0, sizeof one, &one);
    seats->take(0);
    seats->take(1);
    return core;
  }

  cpu_set_t allowed = own_affinity();
  std::unique_ptr<Seats> seats = std::make_unique<Seats>();
};

TEST_F(SeatsTest, AThreadLeavesASharedCoreAndKeepsItsAffinity) {
  const int shared = occupy_this_core();
  EXPECT_TRUE(seats->is_shared(1, 2));
  sched_setaffinity(0, sizeof allowed, &allowed);
  EXPECT_NE(seats->move(1, 2).value_or(shared), shared);
  EXPECT_FALSE(seats->is_shared(1, 2));
  const cpu_set_t after = own_affinity();
  EXPECT_TRUE(CPU_EQUAL(&after, &allowed));
}

TEST_F(SeatsTest, AThreadStaysWithinItsAffinity) {
  const int core = occupy_this_core();
  EXPECT_FALSE(seats->move(1, 2));
  EXPECT_EQ(sched_getcpu(), core);
}

TEST_F(SeatsTest, ASleepersCoreIsFree) {
  occupy_this_core();
  seats->leave(0);
  EXPECT_FALSE(seats->is_shared(1, 2));
}

}  // namespace
}  // namespace sailfin::impl
