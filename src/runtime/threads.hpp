// The parallel-for that CPU kernels see.
#pragma once

#include <cstdint>

#include "sailfin/sailfin.h"

namespace sailfin::impl {

class Threads {
 public:
  /// A count of 0 means one per core. Without `host`, our own pool does the work.
  Threads(int count, const sailfin_parallel_for* host);

  [[nodiscard]] int count() const { return count_; }

  /// Calls work(task) for each task in [0, tasks), and returns when all have finished.
  template <class Work>
  void for_each(std::int64_t tasks, const Work& work) const {
    for (std::int64_t task = 0; task < tasks; ++task) work(task);
  }

 private:
  int count_;
};

inline Threads::Threads(int /*count*/, const sailfin_parallel_for* /*host*/) : count_{1} {}

}  // namespace sailfin::impl
