// The only way that kernels reach the hardware. Each form defines the same names; the CUDA form
// documents them. The host form belongs to the tests, which run the kernels on the CPU.
#pragma once

#include "scalars.hpp"

#if defined(SF_HOST_LANES)
#include "hardware_host.hpp"
#elif defined(__HIPCC_RTC__)
#include "hardware_hip.cuh"
#else
#include "hardware_cuda.cuh"
#endif
