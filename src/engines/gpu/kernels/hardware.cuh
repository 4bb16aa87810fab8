// The only way that kernels reach the hardware. Each form defines the same names; the CUDA form
// documents them. The host form belongs to the tests, which run the kernels on the CPU.
#pragma once

namespace sf {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

}  // namespace sf

#if defined(SF_HOST_LANES)
#include "hardware_host.hpp"
#elif defined(__HIPCC_RTC__)
#include "hardware_hip.cuh"
#else
#include "hardware_cuda.cuh"
#endif
