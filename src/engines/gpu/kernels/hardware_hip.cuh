// The HIP form of hardware.cuh. hardware_cuda.cuh documents each name.
#pragma once

#define SF_KERNEL(max_threads, ...) __global__ __launch_bounds__((max_threads))
#define SF_DEVICE __device__ __forceinline__
#define SF_PRAGMA(text) _Pragma(#text)
#define SF_UNROLL SF_PRAGMA(unroll)
#define SF_UNROLL_BY(count) SF_PRAGMA(unroll(count))

#define SF_HAS_PAIRS 0

namespace sf {

// ---- Threads ----

#if defined(__GFX9__)
constexpr int lanes = 64;
#else
constexpr int lanes = 32;
#endif

SF_DEVICE u32 thread_index() { return threadIdx.x; }
SF_DEVICE u32 block_index() { return blockIdx.x; }
SF_DEVICE u32 block_threads() { return blockDim.x; }
SF_DEVICE u32 grid_blocks() { return gridDim.x; }

SF_DEVICE void await_earlier_kernels() {}
SF_DEVICE void barrier() { __syncthreads(); }
SF_DEVICE bool barrier_any(bool yes) { return __syncthreads_or(yes) != 0; }
SF_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor(value, mask, lanes); }
template <class Word>
SF_DEVICE Word shuffle(Word value, int lane) {
  return __shfl(value, lane, lanes);
}
SF_DEVICE u64 ballot(bool yes) { return __ballot(yes); }

// ---- Memory ----

SF_DEVICE char* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) char bytes[];
  return bytes;
}

template <class T>
SF_DEVICE T read_only(const T* from) {
  T value;
  __builtin_memcpy(&value, __builtin_assume_aligned(from, sizeof(T)), sizeof(T));
  return value;
}

SF_DEVICE void prefetch(const void*) {}

template <class Unsigned>
SF_DEVICE void atomic_max(Unsigned* to, Unsigned value) {
  atomicMax(to, value);
}

SF_DEVICE void start_copy(void* shared, const void* global) {
  __builtin_memcpy(__builtin_assume_aligned(shared, 16), __builtin_assume_aligned(global, 16), 16);
}

SF_DEVICE void start_copy_or_clear(void* shared, const void* global, bool wanted) {
  if (wanted) return start_copy(shared, global);
  __builtin_memset(__builtin_assume_aligned(shared, 16), 0, 16);
}

SF_DEVICE void finish_copies() {}
SF_DEVICE void end_copy_group() {}
template <int Pending>
SF_DEVICE void await_copy_groups() {}

// ---- Bits ----

template <class To, class From>
SF_DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

SF_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
SF_DEVICE int lowest_bit(u64 bits) { return __builtin_ctzll(bits); }
SF_DEVICE int count_bits(u64 bits) { return __builtin_popcountll(bits); }

SF_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  // The instruction takes a byte for each choice, not a nibble.
  const u32 pairs = (selector & 0x77U) | (selector & 0x7700U) << 8;
  return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707U);
}

// ---- 16-bit floats ----

SF_DEVICE float widen(f16 value) { return static_cast<float>(bit_cast<_Float16>(value)); }

SF_DEVICE u32 round_pair(float low, float high, f16) {
  const auto round = [](float value) -> u32 {
    // LLVM would fold a product into this as a multiply-add with +0, which turns -0 into +0.
    asm("" : "+v"(value));
    return bit_cast<u16>(static_cast<_Float16>(value));
  };
  return round(low) | round(high) << 16;
}

SF_DEVICE u32 round_pair(float low, float high, bf16) {
  const auto round = [](float value) {
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
  };
  return round(low) | round(high) << 16;
}

// ---- Arithmetic ----

SF_DEVICE float magnitude(float x) { return fabsf(x); }
SF_DEVICE double magnitude(double x) { return fabs(x); }
SF_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
SF_DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
SF_DEVICE float quotient(float a, float b) { return a / b; }
SF_DEVICE double quotient(double a, double b) { return a / b; }
SF_DEVICE float reciprocal(float x) { return 1 / x; }
SF_DEVICE double reciprocal(double x) { return 1 / x; }
SF_DEVICE float square_root(float x) { return sqrtf(x); }
SF_DEVICE double square_root(double x) { return sqrt(x); }
SF_DEVICE float inverse_square_root(float x) { return 1 / sqrtf(x); }
SF_DEVICE double inverse_square_root(double x) { return 1 / sqrt(x); }

/// A NaN stays one.
template <class W>
SF_DEVICE W at_least(W x, W low) {
  return x < low ? low : x;
}
template <class W>
SF_DEVICE W at_most(W x, W high) {
  return x > high ? high : x;
}
SF_DEVICE float exponential(float x) { return expf(x); }
SF_DEVICE double exponential(double x) { return exp(x); }
SF_DEVICE float power(float base, float exponent) { return exp2f(exponent * log2f(base)); }
SF_DEVICE double power(double base, double exponent) { return pow(base, exponent); }

}  // namespace sf
