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

  /// Takes a seat. If another of the first `threads` has the same core, moves to one that none has,
  /// and returns that. The thread's affinity is afterwards what it was.
  std::optional<int> move_if_shared(std::size_t thread, std::size_t threads);

 private:
  std::array<std::atomic<int>, most_threads> cores_{};  ///< Plus one, so that zero means none.
};

}  // namespace sailfin::impl
