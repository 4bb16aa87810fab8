// NVIDIA GPUs, as the rest of the library sees them. Nothing is loaded before the first call.
#pragma once

#include <memory>
#include <string>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

class Jit;

/// 0 when there is no working driver.
int cuda_device_count();

/// Needs no driver, and is never destroyed.
Jit& cuda_jit();

// These throw Error with the reason.

/// Cheap. A device has one Gpu in a process, and a new one after each reset. None is destroyed.
std::shared_ptr<Gpu> open_cuda_device(int index);

/// The newest CUDA that the driver supports, such as "13.0".
std::string cuda_driver_version();
std::string nvrtc_version();

}  // namespace sailfin::impl
