#include "runtime/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <limits>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "runtime/seats.hpp"

namespace sailfin::impl {
namespace {

/// Long enough to bridge the gap between one layer and the next.
constexpr std::chrono::microseconds spin_time{200};
/// While its job lasts. Those that fell asleep would start the next one late, and so end it
/// unevenly.
constexpr std::chrono::milliseconds spin_time_in_job{5};
/// Where other programs fill the cores, moving does not help, so it must stay cheap.
constexpr std::chrono::milliseconds time_between_moves{2};
constexpr int max_workers = Seats::most_threads - 1;

using Clock = std::chrono::steady_clock;

/// The first is the latest caller's.
constinit Seats seats;
constinit std::atomic<int> worker_count = 0;

int quota_cores() {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream{"/sys/fs/cgroup/cpu.max"} >> quota >> period)) {
    std::ifstream{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us"} >> quota;
    std::ifstream{"/sys/fs/cgroup/cpu/cpu.cfs_period_us"} >> period;
  }
  if (quota <= 0 || period <= 0) return std::numeric_limits<int>::max();
  return static_cast<int>(std::min<std::int64_t>((quota + period - 1) / period, max_workers));
}

/// Only on request: a seccomp filter may kill the call, and a move may undo a pinning that is made
/// meanwhile.
bool moves_are_allowed() {
  const char* setting = std::getenv("SAILFIN_MOVE_THREADS");
  return setting != nullptr && std::string_view{setting} == "1";
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// One thread, which one caller at a time may hire.
class alignas(cache_line_bytes) Worker {
 public:
  using Join = void (*)(void*, std::int64_t);

  explicit Worker(int number) : seat_{static_cast<std::size_t>(number) + 1} {
    std::thread{[this] { serve(); }}.detach();
  }

  bool try_hire(Join join, void* job, int index) {
    if (!advance(State::free, State::hired)) return false;
    join_ = join;
    job_ = job;
    index_ = index;
    announce(State::offered);
    return true;
  }

  /// Takes back an offer that the worker has not seen, so that nobody waits for it to wake.
  void dismiss() {
    if (advance(State::offered, State::free)) return;
    await(State::finished);
    state_.store(State::free, std::memory_order_release);
  }

  [[nodiscard]] bool may_move() const { return may_move_; }

  Worker* next_hired = nullptr;  ///< Belongs to whoever has hired this worker.

 private:
  enum class State : std::uint8_t { free, hired, offered, working, finished };

  [[noreturn]] void serve() {
    for (;;) {
      await(State::offered);
      if (!advance(State::offered, State::working)) continue;
      find_own_core(Clock::now());
      join_(job_, index_);
      announce(State::finished);
    }
  }

  void find_own_core(Clock::time_point now) {
    if (!may_move_) return;
    seats.take(seat_);
    const auto threads = static_cast<std::size_t>(worker_count.load()) + 1;
    if (now < next_move_ || !seats.is_shared(seat_, threads)) return;
    seats.move(seat_, threads);
    next_move_ = now + time_between_moves;
  }

  bool advance(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    // A sleeper that has looked at the state holds the mutex until it can be woken.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

  /// Spins again after every sleep: if an offer came and went meanwhile, the next is likely soon.
  void await(State wanted) {
    while (!spin_until(wanted)) {
      if (wanted == State::offered) seats.leave(seat_);
      std::unique_lock lock{mutex_};
      ++sleepers_;
      if (state_ != wanted) changed_.wait(lock);
      --sleepers_;
    }
  }

  [[nodiscard]] bool spin_until(State wanted) {
    const Clock::time_point start = Clock::now();
    for (Clock::time_point now = start, deadline = start + spin_time; now < deadline;
         now = Clock::now()) {
      for (int i = 0; i < 256; ++i) {
        if (state_.load(std::memory_order_acquire) == wanted) return true;
        relax();
      }
      if (state_ >= State::working && now < start + spin_time_in_job) deadline = now + spin_time;
      if (wanted == State::offered) find_own_core(now);
      std::this_thread::yield();
    }
    return false;
  }

  std::size_t seat_;
  bool may_move_ = moves_are_allowed();
  Clock::time_point next_move_;
  std::atomic<State> state_ = State::free;
  std::atomic<int> sleepers_ = 0;
  int index_ = 0;
  Join join_ = nullptr;
  void* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// Workers are never destroyed, so plans may run while the process exits.
class Pool {
 public:
  /// Starts the worker if it is the next one. Null if it cannot be had now.
  Worker* worker(int index) {
    if (index < worker_count.load(std::memory_order_acquire)) return slot(index);
    if (index >= max_workers || growing_.exchange(true)) return nullptr;
    if (index == worker_count) start(index);
    growing_ = false;
    return index < worker_count ? slot(index) : nullptr;
  }

  /// A forked child has none of the parent's threads.
  void forget_workers() {
    worker_count = 0;
    growing_ = false;
  }

 private:
  Worker*& slot(int index) { return workers_[static_cast<std::size_t>(index)]; }

  void start(int index) {
    try {
      slot(index) = std::make_unique<Worker>(index).release();
      worker_count = index + 1;
    } catch (const std::exception&) {
      return;  // Out of threads or memory: the callers do the work themselves.
    }
  }

  std::atomic<bool> growing_ = false;
  std::array<Worker*, max_workers> workers_{};
};

constinit Pool pool;

// At load, since a fork could catch a first use halfway.
const bool survives_fork = pthread_atfork(nullptr, nullptr, [] { pool.forget_workers(); }) == 0;
const int machine_cores = static_cast<int>(std::thread::hardware_concurrency());

}  // namespace

int usable_cores() {
  static constinit std::atomic<int> quota = 0;
  if (quota == 0) quota = quota_cores();
  cpu_set_t mask;
  const int cores =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : machine_cores;
  return std::clamp(cores, 1, quota.load());
}

void run_with_helpers(int helpers, void (*join)(void* job, std::int64_t worker), void* job) {
  // Callers that overlap share the machine instead of each adding threads of their own.
  const int candidates = survives_fork ? std::max(helpers, machine_cores - 1) : 0;
  Worker* hired = nullptr;
  for (int i = 0, count = 0; i < candidates && count < helpers; ++i) {
    Worker* worker = pool.worker(i);
    if (worker == nullptr) break;
    if (i == 0 && worker->may_move()) seats.take(0);
    if (!worker->try_hire(join, job, count + 1)) continue;
    worker->next_hired = std::exchange(hired, worker);
    ++count;
  }
  join(job, 0);
  while (hired != nullptr) std::exchange(hired, hired->next_hired)->dismiss();
}

}  // namespace sailfin::impl
