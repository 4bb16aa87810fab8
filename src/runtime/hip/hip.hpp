// AMD GPUs, as the rest of the library sees them. Nothing is loaded before the first call.
#pragma once

#include <memory>
#include <string>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

class Jit;

/// 0 when there is no working runtime.
int hip_device_count();

/// Needs no runtime, and is never destroyed.
Jit& hip_jit();

// These throw Error with the reason.

/// A device has one Gpu in a process, which is never destroyed.
std::shared_ptr<Gpu> open_hip_device(int index);

std::string hip_runtime_version();
std::string hiprtc_version();

}  // namespace sailfin::impl
