// The benchmark's own kernels, for NVRTC and hipRTC.
#include "arguments.hpp"

namespace rig {

using Part = unsigned short;

__device__ Index thread() { return Index{blockIdx.x} * block_threads + threadIdx.x; }
__device__ Index threads() { return Index{gridDim.x} * block_threads; }

/// The floor. A thread copies two of `count` vectors, and loads both before it stores.
__global__ void copy(Arguments a) {
  const Index i = Index{blockIdx.x} * (2 * block_threads) + threadIdx.x;
  const uint4* from = static_cast<const uint4*>(a.from) + i;
  uint4* to = static_cast<uint4*>(a.to) + i;
  uint4 first, second;
#if __CUDA_ARCH__ >= 900
  // It starts early, as sailfin's kernels do.
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  if (i < a.count) first = from[0];
  if (i + block_threads < a.count) second = from[block_threads];
  if (i < a.count) to[0] = first;
  if (i + block_threads < a.count) to[block_threads] = second;
}

/// Sets every bit of `count` bytes.
__global__ void poison(Arguments a) {
  for (Index i = thread(); i < a.count; i += threads()) static_cast<unsigned char*>(a.to)[i] = 0xFF;
}

/// Adds to *to how many of `count` elements have every bit of their highest part set.
__global__ void count_poison(Arguments a) {
  const Part* highest = static_cast<const Part*>(a.from) + a.parts - 1;
  Index found = 0;
  for (Index i = thread(); i < a.count; i += threads()) found += highest[i * a.parts] == 0xFFFF;
  if (found != 0) atomicAdd(static_cast<Index*>(a.to), found);
}

/// Packs runs of elements that have `count` parts in all.
__global__ void gather(Arguments a) {
  for (Index i = thread(); i < a.count; i += threads()) {
    const Index element = i / a.parts;
    const Index at = a.starts[element / a.length] + element % a.length * a.step;
    static_cast<Part*>(a.to)[i] = static_cast<const Part*>(a.from)[at * a.parts + i % a.parts];
  }
}

}  // namespace rig
