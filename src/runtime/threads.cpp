#include "runtime/threads.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <cstddef>

#include "runtime/thread_pool.hpp"

namespace sailfin::impl {

/// The tasks of one call. Each worker starts on its own run of neighbouring tasks, which keeps its
/// cache and prefetcher useful, and then helps with the others' runs.
class Threads::Job {
 public:
  Job(std::int64_t tasks, int workers, const void* work, Call call)
      : work_{work}, call_{call}, share_count_{std::min<std::size_t>(workers, max_shares)} {
    std::fegetenv(&mode_);
    const auto count = static_cast<std::int64_t>(share_count_);
    std::int64_t next = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      Share& share = shares_[static_cast<std::size_t>(i)];
      share.next.store(next, std::memory_order_relaxed);
      next += tasks / count + (i < tasks % count ? 1 : 0);
      share.end = next;
    }
  }

  static void join(void* job, std::int64_t worker) noexcept {
    auto& self = *static_cast<Job*>(job);
    std::fenv_t own_mode;
    std::fegetenv(&own_mode);
    std::fesetenv(&self.mode_);
    for (std::size_t i = 0; i < self.share_count_; ++i) {
      self.drain(self.shares_[(static_cast<std::size_t>(worker) + i) % self.share_count_],
                 static_cast<int>(worker));
    }
    std::fesetenv(&own_mode);
  }

 private:
  static constexpr std::size_t max_shares = 64;

  struct alignas(cache_line_bytes) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;
  };

  void drain(Share& share, int worker) const {
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const std::int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) call_(work_, task, worker);
    }
  }

  const void* work_;
  Call call_;
  std::size_t share_count_;
  std::fenv_t mode_{};
  std::array<Share, max_shares> shares_;
};

Threads::Threads(int count, const sailfin_parallel_for* host)
    : count_{count > 0 ? count : usable_cores()} {
  if (host != nullptr) host_ = *host;
}

void Threads::run(std::int64_t tasks, const void* work, Call call) const {
  const auto workers = static_cast<int>(std::min<std::int64_t>(tasks, count_));
  if (workers <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) call(work, task, 0);
    return;
  }
  Job job{tasks, workers, work, call};
  if (host_) {
    host_->run(host_->user, workers, Job::join, &job);
  } else {
    run_with_helpers(workers - 1, Job::join, &job);
  }
}

}  // namespace sailfin::impl
