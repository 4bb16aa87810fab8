#include "runtime/seats.hpp"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <latch>
#include <memory>

#include "runtime/threads.hpp"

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

/// From now on, any thread that reads or sets its affinity ends the process.
void forbid_affinity_calls() {
  std::array<sock_filter, 5> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sched_getaffinity, 2, 0),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sched_setaffinity, 1, 0),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_TRAP)}};
  const sock_fprog program{filter.size(), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
    std::abort();
}

TEST_F(SeatsTest, ThreadsThatShareACoreLeaveTheirAffinityAloneUnlessAsked) {
  const auto work_in_a_sandbox = [&](const char* setting) {
    setting == nullptr ? unsetenv("SAILFIN_MOVE_THREADS")
                       : setenv("SAILFIN_MOVE_THREADS", setting, 1);
    occupy_this_core();
    const Threads threads{3, nullptr};
    for (int job = 0; job < 20; ++job) {
      std::latch all{3};
      threads.for_each(3, [&](std::int64_t) {
        all.arrive_and_wait();
        usleep(1000);  // Moves are some time apart.
      });
      if (job == 0) forbid_affinity_calls();
    }
    _exit(0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(work_in_a_sandbox(nullptr), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(work_in_a_sandbox("1"), ::testing::KilledBySignal(SIGSYS), "");
}

}  // namespace
}  // namespace sailfin::impl
