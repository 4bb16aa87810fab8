// Keeps a pool's threads on cores of their own. Linux often wakes two on one core, and takes tens
// of milliseconds to part them; meanwhile a job with a task for each thread takes twice as long.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <optional>

namespace sailfin::impl {

/// Where each thread that is awake last ran. A thread passes its own number, and only that.
class Seats {
 public:
  static constexpr std::size_t most_threads = 1025;

  void take(std::size_t thread);
  void leave(std::size_t thread);

  /// Whether another of the first `threads` has this one's core.
  [[nodiscard]] bool is_shared(std::size_t thread, std::size_t threads) const;
  /// Moves to an allowed core that none of those has, if there is one, and returns it. The thread
  /// is not pinned there.
  std::optional<int> move(std::size_t thread, std::size_t threads);

 private:
  [[nodiscard]] int core_of(std::size_t thread) const {
    return cores_[thread].load(std::memory_order_relaxed) - 1;
  }

  std::array<std::atomic<int>, most_threads> cores_{};  ///< Plus one, so that zero means none.
};

}  // namespace sailfin::impl
