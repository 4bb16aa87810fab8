// Runs that repeat an earlier one, as CUDA graphs.
#pragma once

#include "cuda.hpp"
#include "sailfin/graph.hpp"
#include "sailfin/plan_cache.hpp"

namespace sailfin::onnx {

/// A plan whose launches follow from its addresses alone.
struct Replayable {
  /// None if a graph would be wrong, or no faster.
  static std::optional<Replayable> of(const Graph& graph, const Plan& plan);

  std::uint64_t serial;  ///< No other plan ever has it.
  std::size_t kernels;
};

/// A graph holds only kernels and addresses, and is launched only when a run has the same ones. So
/// it needs neither its plan nor its memory to be kept. Thread-safe.
class Replays {
 public:
  /// Returns false, and has launched nothing, if the run is new or no graph can be made.
  bool launch(Cuda& cuda, const Plan& plan, Replayable replayable,
              std::span<const Binding> bindings, Workspace workspace) const;

 private:
  struct Entry {
    std::mutex mutex;
    std::uint64_t repeats = 0;
    Cuda::Owned graph;
  };

  /// An allowance for what the driver keeps.
  static constexpr std::size_t kernel_bytes = std::size_t{8} << 10U;

  PlanCache<std::shared_ptr<Entry>> entries_{8192 * kernel_bytes};
};

}  // namespace sailfin::onnx
