// The totals behind sailfin_counter.
#pragma once

#include <atomic>
#include <cstdint>

namespace sailfin::impl::counters {

inline std::atomic<std::int64_t> compiles{0};  ///< Not those of the background.
inline std::atomic<std::int64_t> runs{0};

}  // namespace sailfin::impl::counters
