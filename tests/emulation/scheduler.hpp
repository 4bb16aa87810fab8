// Runs a cluster's threads on fibers, and lets them wait for each other.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "emulation/machine.hpp"

namespace sailfin::testing {

/// What the running thread did that a GPU would punish. Throwing it ends the launch.
struct Fault {
  std::string what;
};

class Scheduler {
 public:
  using Sleepers = std::vector<unsigned>;

  /// `blocks` has the place of each one's first thread, in the first cluster.
  Scheduler(std::function<void()> kernel, std::span<const sf::host::Place> blocks, unsigned lanes);

  /// Returns what went wrong, if anything. When every thread waits, it calls `idle`, which says
  /// whether it could do anything.
  std::string run_cluster(unsigned number, const std::function<bool()>& idle);

  [[nodiscard]] const sf::host::Place& place() const { return threads_[thread()].place; }
  /// These count through the cluster.
  [[nodiscard]] unsigned thread() const { return running_; }
  [[nodiscard]] std::size_t threads() const { return threads_.size(); }

  // ---- Called by the running thread ----

  /// Notes where it is, for messages, and to tell one barrier from another.
  void reach(sf::host::Site site) { threads_[thread()].site = site; }

  /// Another block must have started, which only a cluster barrier shows, and must not have ended.
  void check_reach(unsigned rank) const;

  void barrier();
  void cluster_barrier();
  void named_barrier(unsigned name, unsigned threads, bool waits);

  /// Waits for the warp. One lane gets what each lane brought, or null for one that has left, and
  /// does the work of all before they go on. The others get nothing.
  std::span<void* const> meet(void* own);
  /// As meet, but no lane may have left.
  std::span<void* const> meet_whole(void* own);

  /// `what` and `which` name the thing that it waits for.
  void sleep(Sleepers& among, const char* what, unsigned which);
  /// They run next.
  void wake(Sleepers& sleepers);
  /// As wake, but before the calling thread goes on.
  void give_way(Sleepers& sleepers);

 private:
  struct Thread {
    sf::host::Place place;
    sf::host::Site site{"", 0};
    const char* awaited = nullptr;  ///< Null once it has left.
    unsigned which = 0;
  };

  /// Threads that wait for each other: a cluster, a block or a warp.
  struct Group {
    std::size_t live = 0;
    Sleepers waiting;

    [[nodiscard]] bool is_complete() const { return live > 0 && waiting.size() == live; }
  };

  struct Warp : Group {
    std::vector<void*> brought;
    bool has_work = false;
  };

  struct NamedBarrier {
    unsigned expected = 0;
    unsigned arrived = 0;
    Sleepers waiting;
  };

  struct Block : Group {
    std::array<NamedBarrier, 16> named;
  };

  [[noreturn]] static void serve_launches();
  void run_thread();
  void wait(Group& group, const char* what, unsigned which);
  /// Nothing, unless there is a cluster.
  [[nodiscard]] std::string describe_rank(unsigned thread) const;
  [[nodiscard]] std::string describe_waits(unsigned warp) const;
  [[nodiscard]] std::string describe_deadlock() const;

  std::function<void()> kernel_;
  unsigned lanes_;
  std::array<std::vector<unsigned>, 3> orders_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  Group cluster_;
  bool has_met_ = false;  ///< At a cluster barrier.
  unsigned running_ = 0;
  std::vector<unsigned> ready_;  ///< The last runs next.
  std::string fault_;
};

}  // namespace sailfin::testing
