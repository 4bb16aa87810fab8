// Runs a launch on the calling thread, one cluster at a time, each of its threads on a fiber.
//
// A thread runs until it must wait, and a warp as far ahead of the others as it can. Blocks take
// turns at three orders of threads, so that a missing barrier gives a wrong result. Whatever is
// asynchronous happens as late as it may: a TMA load lands when every thread waits, and a wgmma
// reads and adds at the wait that retires it.
#pragma once

#include "emulation/machine.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::testing {

/// Throws Error (execution_failed) when a wrapper is misused, and at a deadlock. A stray or
/// misaligned access, or a touch of memory that a copy is still filling, ends the process with a
/// sanitizer's report.
void run_grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, int lanes,
              const void* arguments, unsigned cluster = 1);

}  // namespace sailfin::testing
