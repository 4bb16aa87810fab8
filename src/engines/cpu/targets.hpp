// The SIMD targets that kernels are compiled for. Include it before any of Highway's headers.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// Each target compiles every kernel once more, so only those that differ in speed are kept. The
// last two are Highway's forms of the portable baseline, of which it picks one.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

namespace sailfin::impl::cpu {

/// The target that HWY_DYNAMIC_DISPATCH calls now.
std::string_view dispatched_target();

/// Highway's bit for each target that is compiled and that this machine can run, the best first.
std::vector<std::int64_t> runnable_targets();

/// For tests: plans made from now on use this one of runnable_targets(), or the best again if 0.
void force_target(std::int64_t target);

}  // namespace sailfin::impl::cpu
