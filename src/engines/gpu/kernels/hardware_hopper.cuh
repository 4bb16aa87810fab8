// What hardware.cuh is to every GPU, for the instructions of sm_90a alone.
#pragma once

#include "basics.cuh"

#if defined(SF_HOST_LANES)
#include "hardware_hopper_host.hpp"
#else
#include "hardware_hopper_cuda.cuh"
#include "hardware_wgmma_cuda.cuh"
#endif

namespace sf {

/// Lines of 128 or 64 bytes in shared memory, swizzled as TMA leaves them. If the
/// reduction runs across lines, each further 64 rows or columns lie `block_bytes` on.
template <int LineBytes = 128>
SF_DEVICE u64 describe_lines(u32 address, u32 block_bytes = 16) {
  constexpr u64 eight_lines = u64{8 * LineBytes >> 4} << 32;
  constexpr u64 swizzle = u64{LineBytes == 128 ? 1 : 2} << 62;
  return (address >> 4 | block_bytes >> 4 << 16) | eight_lines | swizzle;
}

}  // namespace sf
