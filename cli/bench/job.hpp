// What the options ask for, checked.
#pragma once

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

  /// Result{&case, pass}, case by case and then pass by pass.
  template <class Result = std::pair<const Case*, Pass>>
  [[nodiscard]] std::vector<Result> runs() const {
    std::vector<Result> all;
    for (const Case& each : cases) {
      for (const Pass pass : passes) {
        if (each.has(pass)) all.push_back({&each, pass});
      }
    }
    return all;
  }

  Handle handle;
  std::vector<Case> cases;  ///< Type by type, so that memory is filled once for each.
  std::vector<Pass> passes;
  Planning planning;
  bool with_peer = false;
  bool details;
};

}  // namespace sailfin::cli
