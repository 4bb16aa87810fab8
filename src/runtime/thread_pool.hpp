// The process's own worker threads, for handles that were given no parallel-for.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sailfin::impl {

inline constexpr std::size_t cache_line_bytes = 64;

/// The cores in this thread's affinity mask, capped by the container's CPU quota.
int usable_cores();

/// Calls join(job, 0) here and join(job, i), for distinct i in [1, helpers], on whichever workers
/// are free in time; so any one call must be able to finish the job. Returns when all have.
void run_with_helpers(int helpers, void (*join)(void* job, std::int64_t worker), void* job);

}  // namespace sailfin::impl
