// cp.async, TMA, and the mbarriers that count its bytes. Every copy ends as late as it may.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "emulation/scheduler.hpp"
#include "emulation/shared_memory.hpp"
#include "emulation/tensor_maps.hpp"

namespace sailfin::testing {

class AsyncCopies {
 public:
  AsyncCopies(Scheduler& scheduler, SharedMemory& shared)
      : scheduler_{scheduler}, shared_{shared}, threads_(scheduler.threads()) {}

  /// The blocks of a cluster take turns at being served first.
  void reset(bool serves_last_rank_first);

  /// Ends one load whose mbarrier a thread waits for, if there is any.
  bool land_a_load();

  /// A line for each mbarrier that threads wait for.
  [[nodiscard]] std::string describe_mbarriers() const;
  /// What a block that ends now would leave TMA doing, if anything.
  [[nodiscard]] std::string describe_unfinished() const;

  // ---- Called by the running thread ----

  void start_copy(unsigned to, sf::host::Chunk data);
  void end_copy_group() { ++own().groups; }
  void await_copy_groups(unsigned pending);

  void init_mbarrier(unsigned address, unsigned arrivals);
  void arrive(unsigned address, unsigned arrivals, unsigned expected_bytes);
  void await_phase(unsigned address, unsigned parity);

  void start_load(unsigned to, unsigned barrier, Transfer transfer);
  /// st.async, which lands as a load does.
  void send(unsigned to, unsigned barrier, sf::host::Chunk data);
  void start_store(unsigned from, Transfer transfer);
  void finish_stores();

 private:
  struct Copy {
    unsigned to;
    sf::host::Chunk data;
    unsigned group;
  };

  struct Load {
    unsigned to;
    Transfer transfer;
    std::optional<sf::host::Chunk> sent{};  ///< In the place of global memory.
  };

  struct Store {
    unsigned from;
    Transfer transfer;
    SharedMemory::Time start;
    std::vector<char> data;  ///< As it was then.
  };

  struct Thread {
    std::vector<Copy> copies;
    unsigned groups = 0;
    std::vector<Store> stores;
  };

  struct Mbarrier {
    unsigned arrivals = 0;  ///< In each phase.
    unsigned missing = 0;
    std::int64_t bytes = 0;  ///< Expected, less those that have landed.
    unsigned phase = 0;
    std::deque<Load> loads{};
    Scheduler::Sleepers waiting{};

    bool try_next_phase();
  };

  Thread& own() { return threads_[scheduler_.thread()]; }
  Mbarrier& mbarrier(unsigned address);
  void land(const Load& load);
  std::vector<char> read(unsigned from, const Transfer& transfer, SharedMemory::Time since);

  Scheduler& scheduler_;
  SharedMemory& shared_;
  std::vector<Thread> threads_;
  std::map<unsigned, Mbarrier> mbarriers_;
  bool serves_last_rank_first_ = false;
};

}  // namespace sailfin::testing
