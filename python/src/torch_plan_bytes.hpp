// Tells the plan cache what a planner keeps, which may be any closure over any number of launches.
#pragma once

#include <cstddef>

namespace sailfin::python {

/// The host memory of every launch that this thread has made, less those that a cache has counted.
inline thread_local std::size_t uncounted_plan_bytes = 0;

}  // namespace sailfin::python
