// Runs a launch on the calling thread, one block at a time, each of a block's threads on a fiber.
//
// A thread runs until it must wait, and a warp as far ahead of the others as it can. Blocks take
// turns at three orders of threads, so that a missing barrier gives a wrong result.
#pragma once

#include "emulation/machine.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::testing {

/// Throws Error (execution_failed) when a wrapper is misused. A stray or misaligned access, or a
/// touch of memory that start_copy is still filling, ends the process with a sanitizer's report.
void run_grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, int lanes,
              const void* arguments);

}  // namespace sailfin::testing
