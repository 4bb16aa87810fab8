// Runs a block's threads on fibers, and lets them wait for each other.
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

  Scheduler(std::function<void()> kernel, const sf::host::Place& place, unsigned lanes);

  /// Returns what went wrong, if anything. When every thread waits, it calls `idle`, which says
  /// whether it could do anything.
  std::string run_block(unsigned block, const std::function<bool()>& idle);

  [[nodiscard]] const sf::host::Place& place() const { return place_; }
  [[nodiscard]] unsigned thread() const { return place_.thread; }

  // ---- Called by the running thread ----

  /// Notes where it is, for messages, and to tell one barrier from another.
  void reach(sf::host::Site site) { threads_[thread()].site = site; }

  void barrier();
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
    sf::host::Site site{"", 0};
    const char* awaited = nullptr;  ///< Null once it has left.
    unsigned which = 0;
  };

  /// Threads that all wait at one place: a block or a warp.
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

  [[noreturn]] static void serve_launches();
  void run_thread();
  void wait(Group& group, const char* what, unsigned which);
  [[nodiscard]] std::string describe_waits(unsigned warp) const;
  [[nodiscard]] std::string describe_deadlock() const;

  std::function<void()> kernel_;
  sf::host::Place place_;
  unsigned lanes_;
  std::array<std::vector<unsigned>, 3> orders_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  Group block_;
  std::array<NamedBarrier, 16> named_;
  std::vector<unsigned> ready_;  ///< The last runs next.
  std::string fault_;
};

}  // namespace sailfin::testing
