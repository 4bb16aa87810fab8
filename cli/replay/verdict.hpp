// Follows a run with the reference engine, one operation at a time.
#pragma once

#include "replay/execution.hpp"

namespace sailfin::cli {

struct Strictness {
  double tolerance = 1;  ///< Multiplies what the types allow.
  bool tf32 = false;
};

struct Verdict {
  std::vector<std::string> faults{};
  std::int64_t values = 0;  ///< That were compared.
  double worst = 0;         ///< The largest error, as a share of what was allowed.
};

/// Virtual tensors whose last bit can decide a winner or a gradient's branch. No tolerance covers
/// that, so the reference has to be given the device's values of them.
std::set<Uid> find_deciding_tensors(const Outline& outline);

/// `seen` is the device's memory after a run on `inputs`. Wherever it has a result, the reference
/// goes on from that: errors then grow only across virtual tensors, and a fault is reported once.
Verdict judge(const Outline& outline, Values inputs, const Values& seen, Strictness strictness);

}  // namespace sailfin::cli
