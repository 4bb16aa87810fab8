// What hardware.cuh promises, checked alike on a real and an emulated GPU.
#pragma once

#include "runtime/gpu.hpp"

namespace sailfin::testing {

void check_threads_and_shared_memory(impl::Gpu& gpu);
void check_bit_wrappers(impl::Gpu& gpu);
void check_arithmetic_wrappers(impl::Gpu& gpu);

}  // namespace sailfin::testing
