// This program's operator new, which counts what is held and can be made to fail.
#pragma once

#include <cstdint>

namespace sailfin::testing {

std::int64_t heap_bytes_held();
/// The most that was held since the last call.
std::int64_t take_heap_peak();

/// For a scope, one allocation of this thread's fails: the one after that many.
class FailingAllocation {
 public:
  explicit FailingAllocation(std::int64_t successes);
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation();

  [[nodiscard]] bool has_happened() const;
};

}  // namespace sailfin::testing
