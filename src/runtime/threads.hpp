// The parallel-for that CPU kernels see.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "sailfin/sailfin.h"

namespace sailfin::impl {

class Threads {
 public:
  /// A count of 0 means one per core that the process may use. Without `host`, our own pool does
  /// the work. No thread starts until there is some.
  Threads(int count, const sailfin_parallel_for* host);

  [[nodiscard]] int count() const { return count_; }

  /// Calls work(task) or work(task, worker) for each task in [0, tasks), in the caller's
  /// floating-point mode, and returns when all have finished. `worker` is below count(), and no two
  /// tasks of one call hold the same one at once. A lone task runs on the calling thread. `work`
  /// must not throw.
  template <class Work>
  void for_each(std::int64_t tasks, const Work& work) const {
    run(tasks, &work, [](const void* erased, std::int64_t task, [[maybe_unused]] int worker) {
      if constexpr (std::is_invocable_v<Work, std::int64_t, int>) {
        (*static_cast<const Work*>(erased))(task, worker);
      } else {
        (*static_cast<const Work*>(erased))(task);
      }
    });
  }

 private:
  using Call = void (*)(const void* work, std::int64_t task, int worker);
  class Job;

  void run(std::int64_t tasks, const void* work, Call call) const;

  int count_;
  std::optional<sailfin_parallel_for> host_;
};

}  // namespace sailfin::impl
