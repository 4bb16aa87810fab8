// The CUDA form of hardware.cuh.
#pragma once

// A second argument is how many blocks a multiprocessor must have registers for. Without even a 1
// there, the compiler spills registers and serialises loads to fit in another block.
#define SF_KERNEL(...) SF_BOUNDED_KERNEL(__VA_ARGS__, 1, )
#define SF_BOUNDED_KERNEL(max_threads, blocks, ...) \
  __global__ __launch_bounds__(max_threads, blocks)
#define SF_DEVICE __device__ __forceinline__
/// For arguments whose address is taken, such as a tensor map's. The HIP form has none.
#define SF_GRID_CONSTANT __grid_constant__
#define SF_PRAGMA(text) _Pragma(#text)
#define SF_UNROLL SF_PRAGMA(unroll)
#define SF_UNROLL_BY(count) SF_PRAGMA(unroll(count))

/// Whether the pair_* functions exist: arithmetic on two 16-bit floats in one word.
#define SF_HAS_PAIRS (__CUDA_ARCH__ >= 900)
/// Whether the *_bulk_* functions exist. The other forms leave it undefined.
#define SF_HAS_BULK_COPY (__CUDA_ARCH__ >= 900)

namespace sf {

// ---- Threads. Grids and blocks have one axis. ----

constexpr int lanes = 32;

SF_DEVICE u32 thread_index() { return threadIdx.x; }
SF_DEVICE u32 block_index() { return blockIdx.x; }
SF_DEVICE u32 block_threads() { return blockDim.x; }
SF_DEVICE u32 grid_blocks() { return gridDim.x; }

/// A kernel may be started before those ahead of it in its stream have ended. Every thread calls
/// this before it touches global memory.
SF_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Every thread of the block must arrive.
SF_DEVICE void barrier() { __syncthreads(); }
/// A barrier that also tells whether any thread says yes.
SF_DEVICE bool barrier_any(bool yes) { return __syncthreads_or(yes) != 0; }

/// The value held by lane ^ mask. Every lane must take part.
SF_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

/// The value held by that lane, and a bit for each lane that says yes. Likewise.
template <class Word>
SF_DEVICE Word shuffle(Word value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
SF_DEVICE u64 ballot(bool yes) { return __ballot_sync(~0U, yes); }

/// A barrier for the warp. The HIP form has none.
SF_DEVICE void warp_barrier() { __syncwarp(); }

// ---- Memory ----

/// The launch's shared bytes, aligned to 16.
SF_DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

/// Reads aligned global memory that nothing writes during this launch. T has 1, 2, 4, 8 or 16
/// bytes.
template <class T>
SF_DEVICE T read_only(const T* from) {
  T value;
  const auto read_as = [&]<class Word>(Word) {
    const Word word = __ldg(reinterpret_cast<const Word*>(from));
    memcpy(&value, &word, sizeof(T));
  };
  if constexpr (sizeof(T) == 16) read_as(uint4{});
  if constexpr (sizeof(T) == 8) read_as(uint2{});
  if constexpr (sizeof(T) == 4) read_as(u32{});
  if constexpr (sizeof(T) == 2) read_as(u16{});
  if constexpr (sizeof(T) == 1) read_as(u8{});
  return value;
}

/// Asks for global memory that will soon be read.
SF_DEVICE void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// For u32 or u64, in global or shared memory.
template <class Unsigned>
SF_DEVICE void atomic_max(Unsigned* to, Unsigned value) {
  atomicMax(to, value);
}

SF_DEVICE u32 shared_address(const void* shared) {
  return static_cast<u32>(__cvta_generic_to_shared(shared));
}

/// Starts a copy of 16 aligned bytes from global to shared memory.
SF_DEVICE void start_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

/// Waits for the copies that this thread started.
SF_DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// As start_copy if wanted; otherwise it reads nothing, and writes zeros.
SF_DEVICE void start_copy_or_clear(void* shared, const void* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(wanted ? 16 : 0)
      : "memory");
#else
  *static_cast<uint4*>(shared) = wanted ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

/// Makes a group of the copies that this thread started since the last one.
SF_DEVICE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups but the latest few.
template <int Pending>
SF_DEVICE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

#if SF_HAS_BULK_COPY
// One thread makes each of these calls. A signal is 8 aligned shared bytes, used once.

SF_DEVICE void fence_for_bulk_stores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

SF_DEVICE void prepare_signal(void* signal) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(signal)) : "memory");
  fence_for_bulk_stores();
}

SF_DEVICE void start_bulk_load(void* shared, const void* global, int bytes, void* signal) {
  asm volatile(
      "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(signal))
      : "memory");
}

SF_DEVICE void finish_bulk_loads(void* signal) {
  asm volatile(
      "{.reg .pred done; mbarrier.arrive.shared::cta.b64 _, [%0];\n"
      "WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0; @!done bra WAIT;}" ::"r"(
          shared_address(signal))
      : "memory");
}

SF_DEVICE void start_bulk_store(void* global, const void* shared, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
               "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

/// Waits until this thread's bulk stores have read their shared memory.
SF_DEVICE void finish_bulk_stores() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}
#endif

// ---- Bits ----

template <class To, class From>
SF_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

SF_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }

/// The number of the lowest bit that is set, which must exist.
SF_DEVICE int lowest_bit(u64 bits) { return __ffsll(bits) - 1; }
SF_DEVICE int count_bits(u64 bits) { return __popcll(bits); }

/// Nibble i of `selector` (0 to 7) picks byte i of the result from the bytes of low, then high.
SF_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  return __byte_perm(low, high, selector);
}

// ---- 16-bit floats. Rounding is to nearest, ties to even. ----

SF_DEVICE float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

/// Two rounded values in one word, the first in the low half. The last argument names the format.
SF_DEVICE u32 round_pair(float low, float high, f16) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

SF_DEVICE u32 round_pair(float low, float high, bf16) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

#if SF_HAS_PAIRS
/// All ones in each half where a > b, or where a is NaN.
SF_DEVICE u32 pair_greater_or_nan(u32 a, u32 b, f16) {
  u32 mask;  // min() turns a NaN in b into infinity, which only a NaN can pass.
  asm("{.reg .b32 m; min.f16x2 m, %2, %3; set.gtu.u32.f16x2 %0, %1, m;}"
      : "=r"(mask)
      : "r"(a), "r"(b), "r"(0x7C007C00U));
  return mask;
}

SF_DEVICE u32 pair_greater_or_nan(u32 a, u32 b, bf16) {
  u32 mask;
  asm("{.reg .b32 m; min.bf16x2 m, %2, %3; set.gtu.u32.bf16x2 %0, %1, m;}"
      : "=r"(mask)
      : "r"(a), "r"(b), "r"(0x7F807F80U));
  return mask;
}
#endif

// ---- Tensor cores, from sm_80 on. The HIP form has none. Every lane must take part. ----

#if __CUDA_ARCH__ >= 800
/// Reads four 8x8 matrices of 16-bit values. Lane 8 * i + r names row r of matrix i: 16 aligned
/// shared bytes. Lane l gets word l % 4 of row l / 4 of each matrix, or of its transpose.
template <bool Transposed>
SF_DEVICE void load_matrices(u32 (&words)[4], u32 row) {
#define SF_LOAD_MATRICES(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(row)                                                                 \
               : "memory")
  if constexpr (Transposed) SF_LOAD_MATRICES(".trans");
  if constexpr (!Transposed) SF_LOAD_MATRICES("");
#undef SF_LOAD_MATRICES
}
template <bool Transposed>
SF_DEVICE void load_matrices(u32 (&words)[4], const void* row) {
  load_matrices<Transposed>(words, shared_address(row));
}

SF_DEVICE u32 round_to_tf32(float value) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

/// Adds a 16x16 matrix times the transpose of an 8x16 one. Both are made of 8x8 matrices as
/// load_matrices gives them, the left one's going down first. Lane l has the sums in columns
/// 2 * (l % 4) and the next, of row l / 4 and then of the row 8 below. For float, a word is one
/// TF32 value, and the sum is half as long.
#define SF_MULTIPLY_MATRICES(type, shape, name)                                                  \
  SF_DEVICE void multiply_matrices(float(&sums)[4], const u32(&left)[4], u32 right0, u32 right1, \
                                   type) {                                                       \
    asm("mma.sync.aligned." shape ".row.col.f32." name "." name                                  \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                             \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1));     \
  }
SF_MULTIPLY_MATRICES(f16, "m16n8k16", "f16")
SF_MULTIPLY_MATRICES(bf16, "m16n8k16", "bf16")
SF_MULTIPLY_MATRICES(float, "m16n8k8", "tf32")
#undef SF_MULTIPLY_MATRICES
#endif

// ---- Arithmetic. The float forms are within a few units in the last place, subnormals included.
// ----

SF_DEVICE float magnitude(float x) { return fabsf(x); }
SF_DEVICE double magnitude(double x) { return fabs(x); }
SF_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
SF_DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

SF_DEVICE float quotient(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
SF_DEVICE double quotient(double a, double b) { return a / b; }

/// For a magnitude between 2^-126 and 2^126.
SF_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
SF_DEVICE double reciprocal(double x) { return 1 / x; }

SF_DEVICE float square_root(float x) {
  float result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
SF_DEVICE double square_root(double x) { return sqrt(x); }

SF_DEVICE float inverse_square_root(float x) {
  float result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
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
#if __CUDA_ARCH__ >= 800
SF_DEVICE float at_least(float x, float low) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
  return x;
}
SF_DEVICE float at_most(float x, float high) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
  return x;
}
#endif

/// The error grows with x.
SF_DEVICE float exponential(float x) { return __expf(x); }
SF_DEVICE double exponential(double x) { return exp(x); }

/// For base >= 0 and a finite exponent other than 0. The error grows with the result's logarithm.
SF_DEVICE float power(float base, float exponent) { return exp2f(exponent * __log2f(base)); }
SF_DEVICE double power(double base, double exponent) { return pow(base, exponent); }

}  // namespace sf
