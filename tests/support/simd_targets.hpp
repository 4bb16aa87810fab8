#pragma once

#include <gtest/gtest.h>

#include "engines/cpu/targets.hpp"
#include "sailfin/handle.hpp"

namespace sailfin::testing {

inline Handle with_threads(int count) { return Handle{Device::cpu(), {.threads = count}}; }

/// Calls test() once for each SIMD target that this machine can run. Plans must be made inside it.
template <class Test>
void for_each_simd_target(const Test& test) {
  struct Restore {
    ~Restore() { impl::cpu::force_target(0); }
  } const restore;
  for (const std::int64_t target : impl::cpu::runnable_targets()) {
    impl::cpu::force_target(target);
    SCOPED_TRACE(impl::cpu::dispatched_target());
    test();
  }
}

}  // namespace sailfin::testing
