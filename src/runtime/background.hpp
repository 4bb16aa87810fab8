// Work that nobody waits for yet, on threads that each have a compiler's process. They call no
// device and use nothing that is ever destroyed, so the program may capture, reset or exit at will.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "runtime/compiler_process.hpp"

namespace sailfin::impl {

/// Thread-safe, and never destroyed.
class Background {
 public:
  using Job = std::function<void(CompilerProcess&)>;

  /// In a process's life, which bounds the queue and all that jobs leave in memory.
  static constexpr std::size_t most_jobs = 4096;

  /// This process's own: a fork inherits no job. Throws Error if SAILFIN_BACKGROUND_COMPILES is not
  /// a count.
  static Background& get();
  /// How tests bring their own program.
  static void replace(std::string program, int most_threads);

  [[nodiscard]] bool is_on() const { return most_threads_ > 0; }
  [[nodiscard]] int most_threads() const { return most_threads_; }

  [[nodiscard]] bool knows(std::size_t key);

  /// One job runs for each key, the worthiest first; adding another adds to its worth. What it
  /// throws is only logged. Forks wait for a job, except while it waits for its compiler.
  void add(std::size_t key, double worth, Job job);

  /// For a caller that needs what the job makes. Drops it if it is queued. If it is running, waits
  /// for as long as its process gets a good share of a core.
  void take_over(std::size_t key);

  /// Until no job is queued or running.
  void wait();

 private:
  struct Queued {
    double worth;
    Job job;
  };

  Background(std::string program, int most_threads)
      : program_{std::move(program)}, most_threads_{most_threads} {}

  void serve();

  const std::string program_;
  const int most_threads_;
  std::mutex mutex_;  ///< Guards the rest.
  std::condition_variable added_;
  std::condition_variable finished_;
  std::unordered_set<std::size_t> known_;
  std::unordered_map<std::size_t, Queued> queued_;
  std::unordered_map<std::size_t, const CompilerProcess*> running_;
  std::size_t threads_ = 0;
};

}  // namespace sailfin::impl
