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

/// A descriptor of the same lines, so much further on. A place's upper bits are its block's rank.
SF_DEVICE u64 moved(u64 descriptor, u32 place) {
  return descriptor >> 32 << 32 | static_cast<u32>(descriptor) + ((place & 0x3FFFF) >> 4);
}

/// Lines of 128 or 64 bytes in shared memory, swizzled as TMA leaves them. If the
/// reduction runs across lines, each further line's worth of rows or columns lies `block_bytes` on.
template <int LineBytes = 128>
SF_DEVICE u64 describe_lines(u32 place, u32 block_bytes = 16) {
  constexpr u64 eight_lines = u64{8 * LineBytes >> 4} << 32;
  constexpr u64 swizzle = u64{LineBytes == 128 ? 1 : 2} << 62;
  return moved(block_bytes >> 4 << 16 | eight_lines | swizzle, place);
}

}  // namespace sf
