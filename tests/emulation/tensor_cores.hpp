// ldmatrix, stmatrix, mma.sync and wgmma. One lane does the work of its whole warp.
#pragma once

#include "emulation/scheduler.hpp"
#include "emulation/shared_memory.hpp"

namespace sailfin::testing {

class TensorCores {
 public:
  TensorCores(Scheduler& scheduler, SharedMemory& shared)
      : scheduler_{scheduler}, shared_{shared}, queues_(scheduler.threads()) {}

  void reset();

  // ---- Called by the running thread ----

  void load_matrices(unsigned* words, unsigned row, bool transposed);
  void store_matrices(unsigned row, const unsigned* words);
  void multiply_matrices(float* sums, const unsigned* left, const unsigned* right,
                         sf::host::Format format);

  /// Nothing is read, and no sum changes, until the wait that retires it.
  void start_wgmma(const sf::host::Wgmma& wgmma);
  void commit_wgmmas() { ++queues_[scheduler_.thread()].groups; }
  void await_wgmmas(unsigned pending);

 private:
  struct Started {
    sf::host::Wgmma wgmma;
    unsigned group;
    SharedMemory::Time time;
  };

  struct Queue {
    std::vector<Started> started;
    unsigned groups = 0;
  };

  void retire(std::span<Queue> warp, unsigned pending);

  Scheduler& scheduler_;
  SharedMemory& shared_;
  std::vector<Queue> queues_;
};

}  // namespace sailfin::testing
