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

/// `seen` has every tensor as the device left it after a run on `inputs`. The reference goes on
/// from each of those results, so a fault is reported once.
Verdict judge(const Outline& outline, Values inputs, const Values& seen, Strictness strictness);

}  // namespace sailfin::cli
