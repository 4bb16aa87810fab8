// What the options ask for, checked.
#pragma once

#include <functional>
#include <vector>

#include "bench/bench.hpp"
#include "bench/operation.hpp"

namespace sailfin::cli {

/// An empty text means automatic.
Engine parse_engine(const std::string& text);

/// With no device named, the best that suits the engine and the threads.
Handle open_device(const std::string& device, Engine engine, int threads);

struct Job {
  /// Throws if the options, or any layer, are bad.
  explicit Job(const BenchOptions& options);
  Job(Handle device, const BenchOptions& options);

  [[nodiscard]] bool on_gpu() const { return handle.device().kind != DeviceKind::cpu; }
  [[nodiscard]] std::string_view peer_name() const { return on_gpu() ? "cuDNN" : "oneDNN"; }

  Handle handle;
  std::vector<Case> cases;  ///< Type by type, so that memory is filled once for each.
  std::vector<Pass> passes;
  Planning planning;
  bool with_peer = false;
  bool details;
};

/// Calls work(i) for each i in [0, count) on every core. Rethrows the first exception.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace sailfin::cli
