// Small correct kernels that between them use every wrapper of hardware.cuh.
#include "hardware.cuh"
#include "probe_arguments.hpp"

namespace sf {

SF_DEVICE u32 global_index() { return block_index() * block_threads() + thread_index(); }

template <u32 Amount>
SF_KERNEL(256)
void add(ProbeArguments a) {
  a.out[global_index()] = read_only(a.in + global_index()) + Amount;
}

/// Each block writes the sum of its inputs. Needs a shared word for each warp.
template <int Threads>
SF_KERNEL((Threads + lanes - 1) / lanes * lanes)
void block_sum(ProbeArguments a) {
  auto* partial = reinterpret_cast<u32*>(shared_memory());
  u32 sum = a.in[global_index()];
  SF_UNROLL
  for (int mask = lanes / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
  const u32 from_end = lanes - thread_index() % lanes;
  sum = shuffle(from_end == 3 ? sum : 0, lowest_bit(ballot(from_end <= 3)));
  if (thread_index() % lanes == 0) partial[thread_index() / lanes] = sum;
  if (!barrier_any(thread_index() == 1) || thread_index() != 0) return;
  SF_UNROLL_BY(2)
  for (u32 warp = 1; warp < block_threads() / lanes; ++warp) sum += partial[warp];
  a.out[block_index()] = sum;
}

/// Reverses the input, through `Offset` unused shared bytes and then a shared word for each thread.
template <int Offset>
SF_KERNEL(1024)
void reverse(ProbeArguments a) {
  auto* tile = reinterpret_cast<u32*>(shared_memory() + Offset);
  const u32* from = a.in + (grid_blocks() - 1 - block_index()) * block_threads();
  if (thread_index() % 4 == 0) start_copy(tile + thread_index(), from + thread_index());
  finish_copies();
  barrier();
  a.out[global_index()] = tile[block_threads() - 1 - thread_index()];
}

/// Each thread reads three words and writes eight.
SF_KERNEL(256) void bit_wrappers(ProbeArguments a) {
  const u32 x = a.in[3 * global_index()];
  const u32 y = a.in[3 * global_index() + 1];
  const u32 selector = a.in[3 * global_index() + 2];
  u32* out = a.out + 8 * global_index();
  out[0] = multiply_high(x, y);
  out[1] = permute_bytes(x, y, selector);
  out[2] = bit_cast<u32>(widen(f16{static_cast<u16>(x)}));
  out[3] = round_pair(bit_cast<float>(x), bit_cast<float>(y), f16{});
  out[4] = round_pair(bit_cast<float>(x), bit_cast<float>(y), bf16{});
  out[5] = SF_HAS_PAIRS;
#if SF_HAS_PAIRS
  out[6] = pair_greater_or_nan(x, y, f16{});
  out[7] = pair_greater_or_nan(x, y, bf16{});
#endif
}

/// Each thread reads two values and writes five.
template <class T>
SF_KERNEL(256)
void arithmetic_wrappers(ProbeArguments a) {
  struct Operands {
    T x;
    T y;
  };
  const auto [x, y] = read_only(reinterpret_cast<const Operands*>(a.in) + global_index());
  T* out = reinterpret_cast<T*>(a.out) + 5 * global_index();
  out[0] = magnitude(-x);
  out[1] = multiply_add(x, y, -(x * y));
  out[2] = quotient(x, y);
  out[3] = square_root(x);
  out[4] = power(x, y);
}

template <int Lanes>
SF_KERNEL(64)
void expect_lanes(ProbeArguments) {
  static_assert(lanes == Lanes);
}

/// Keeps `Count` words alive at once, which for a large count is more than the registers hold.
template <int Count>
SF_KERNEL(1024)
void hoard(ProbeArguments a) {
  u32 words[Count];
  SF_UNROLL
  for (int i = 0; i < Count; ++i) words[i] = a.out[i * block_threads() + thread_index()];
  barrier();
  SF_UNROLL
  for (int i = 0; i < Count; ++i) a.out[thread_index() * Count + i] = words[i];
}

}  // namespace sf
