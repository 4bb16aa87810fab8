// A graph on a device with seeded inputs, and its check against the reference.
#pragma once

#include "replay/verdict.hpp"

namespace sailfin::cli {

class Trial {
 public:
  Trial(Handle handle, Stream stream, const Graph& graph, PlanOptions options, std::uint64_t seed);

  [[nodiscard]] const Outline& outline() const { return outline_; }
  [[nodiscard]] const Execution& execution() const { return execution_; }

  /// `seen` is the results of the execution's first run. `tolerance` multiplies what types allow.
  [[nodiscard]] Verdict verdict_on(Values seen, double tolerance = 1) const;

 private:
  /// With the weights packed, where the graph takes them so.
  [[nodiscard]] Values values_for_device() const;

  Handle handle_;
  Stream stream_;
  PlanOptions options_;
  Outline outline_;
  Values inputs_;
  Values initial_;
  Execution execution_;
};

}  // namespace sailfin::cli
