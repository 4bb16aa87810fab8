// Threads for a few slow jobs, such as compiles. They end with the call, so none meets a fork.
#pragma once

#include <cstddef>
#include <functional>

namespace sailfin::impl {

/// Runs job(0) to job(count - 1) on at most a thread per core, the caller's among them. After a job
/// throws no more start, and the caller receives one of the exceptions.
void concurrently(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace sailfin::impl
