// The host form of hardware.cuh. hardware_cuda.cuh documents each name.
#pragma once

#include "machine.hpp"

// No attribute can carry the bound, so the emulator copies it into a ThreadBound parameter.
#define SF_KERNEL(...)
#define SF_DEVICE inline
#define SF_GRID_CONSTANT
#define SF_UNROLL
#define SF_UNROLL_BY(count)

// One width runs the code for pairs and bulk copies, and the other their fallbacks.
#define SF_HAS_PAIRS (SF_HOST_LANES == 32)
#define SF_HAS_BULK_COPY (SF_HOST_LANES == 32)

namespace sf::host {

template <unsigned MaxThreads>
struct ThreadBound {};

template <auto Function, unsigned MaxThreads, class Arguments>
Kernel describe(void (*)(ThreadBound<MaxThreads>, Arguments)) {
  static_assert(__is_trivially_copyable(Arguments) && sizeof(Arguments) <= 4096);
  static_assert(MaxThreads <= 1024);
  return {[](const void* arguments) { Function({}, *static_cast<const Arguments*>(arguments)); },
          sizeof(Arguments), MaxThreads};
}

/// As a default argument, the place of the call.
constexpr Site caller(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return {file, line};
}

}  // namespace sf::host

namespace sf {

// ---- Threads ----

constexpr int lanes = SF_HOST_LANES;

inline u32 thread_index() { return host::place().thread; }
inline u32 block_index() { return host::place().block; }
inline u32 block_threads() { return host::place().block_threads; }
inline u32 grid_blocks() { return host::place().grid_blocks; }

inline void await_earlier_kernels() {}
inline void barrier(host::Site site = host::caller()) { host::barrier(site); }

/// A block's threads are fibers of one host thread.
inline bool barrier_any(bool yes, host::Site site = host::caller()) {
  static thread_local bool any;
  host::barrier(site);
  any = false;
  host::barrier(site);
  any |= yes;
  host::barrier(site);
  return any;
}

inline u32 shuffle_xor(u32 value, int mask, host::Site site = host::caller()) {
  return host::shuffle(value, thread_index() % lanes ^ mask, site);
}

template <class Word>
Word shuffle(Word value, int lane, host::Site site = host::caller()) {
  return __builtin_bit_cast(
      Word, host::shuffle(__builtin_bit_cast(u32, value), lane & (lanes - 1), site));
}

inline u64 ballot(bool yes, host::Site site = host::caller()) { return host::ballot(yes, site); }
inline void warp_barrier(host::Site site = host::caller()) { host::warp_barrier(site); }

// ---- Memory ----

inline char* shared_memory() { return host::place().shared; }

template <class T>
T read_only(const T* from, host::Site site = host::caller()) {
  static_assert(16 % sizeof(T) == 0);
  host::check_global_read(from, sizeof(T), site);
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

inline void prefetch(const void*) {}

template <class Unsigned>
void atomic_max(Unsigned* to, Unsigned value) {
  if (*to < value) *to = value;
}

inline u32 shared_address(const void* shared) {
  return static_cast<u32>(static_cast<const char*>(shared) - shared_memory()) +
         host::shared_origin + (host::place().rank << host::rank_shift);
}

inline void start_copy(void* shared, const void* global, host::Site site = host::caller()) {
  host::start_copy(shared_address(shared), read_only(static_cast<const host::Chunk*>(global), site),
                   site);
}

inline void start_copy_or_clear(void* shared, const void* global, bool wanted,
                                host::Site site = host::caller()) {
  wanted ? start_copy(shared, global, site) : host::start_copy(shared_address(shared), {}, site);
}

inline void end_copy_group() { host::end_copy_group(); }

template <int Pending>
void await_copy_groups() {
  host::await_copy_groups(Pending);
}

inline void finish_copies() {
  end_copy_group();
  await_copy_groups<0>();
}

#if SF_HAS_BULK_COPY
inline void fence_for_bulk_stores() { host::fence_async_proxy(); }

inline void prepare_signal(void* signal, host::Site site = host::caller()) {
  host::mbarrier_init(shared_address(signal), 1, site);
  fence_for_bulk_stores();
}

inline void start_bulk_load(void* shared, const void* global, int bytes, void* signal,
                            host::Site site = host::caller()) {
  host::mbarrier_arrive(shared_address(signal), 0, bytes, site);
  host::bulk_load(shared_address(shared), shared_address(signal), global, bytes, site);
}

inline void finish_bulk_loads(void* signal, host::Site site = host::caller()) {
  host::mbarrier_arrive(shared_address(signal), 1, 0, site);
  host::mbarrier_wait(shared_address(signal), 0, site);
}

inline void start_bulk_store(void* global, const void* shared, int bytes,
                             host::Site site = host::caller()) {
  host::bulk_store(global, shared_address(shared), bytes, site);
}

inline void finish_bulk_stores(host::Site site = host::caller()) { host::finish_bulk_stores(site); }
#endif

// ---- Bits ----

template <class To, class From>
To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

inline u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
inline int lowest_bit(u64 bits) { return __builtin_ctzll(bits); }
inline int count_bits(u64 bits) { return __builtin_popcountll(bits); }

inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= static_cast<u32>(bytes >> 8 * (selector >> 4 * i & 7U) & 0xFFU) << 8 * i;
  }
  return result;
}

// ---- 16-bit floats ----

inline float widen(f16 value) { return host::widen_f16(value.bits); }

inline u32 round_pair(float low, float high, f16) {
  return host::round_f16(low) | host::round_f16(high) << 16;
}

inline u32 round_pair(float low, float high, bf16) {
  const auto round = [](float value) {
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
  };
  return round(low) | round(high) << 16;
}

#if SF_HAS_PAIRS
namespace host {

inline u32 greater_or_nan(float a, float b) { return a > b || a != a ? 0xFFFFU : 0U; }

}  // namespace host

inline u32 pair_greater_or_nan(u32 a, u32 b, f16) {
  const auto half = [](u32 bits) { return host::widen_f16(static_cast<u16>(bits)); };
  return host::greater_or_nan(half(a), half(b)) | host::greater_or_nan(half(a >> 16), half(b >> 16))
                                                      << 16;
}

inline u32 pair_greater_or_nan(u32 a, u32 b, bf16) {
  const auto half = [](u32 bits) { return bit_cast<float>(bits << 16); };
  return host::greater_or_nan(half(a), half(b)) | host::greater_or_nan(half(a >> 16), half(b >> 16))
                                                      << 16;
}
#endif

// ---- Tensor cores ----

#if SF_HOST_LANES == 32
namespace host {

constexpr Format format_of(f16) { return Format::f16; }
constexpr Format format_of(bf16) { return Format::bf16; }
constexpr Format format_of(float) { return Format::tf32; }

}  // namespace host

template <bool Transposed>
void load_matrices(u32 (&words)[4], u32 row, host::Site site = host::caller()) {
  host::load_matrices(words, row, Transposed, site);
}

template <bool Transposed>
void load_matrices(u32 (&words)[4], const void* row, host::Site site = host::caller()) {
  load_matrices<Transposed>(words, shared_address(row), site);
}

inline u32 round_to_tf32(float value) { return host::round_tf32(value); }

template <class T>
void multiply_matrices(float (&sums)[4], const u32 (&left)[4], u32 right0, u32 right1, T,
                       host::Site site = host::caller()) {
  const u32 right[] = {right0, right1};
  host::multiply_matrices(sums, left, right, host::format_of(T{}), site);
}
#endif

// ---- Arithmetic ----

inline float magnitude(float x) { return __builtin_fabsf(x); }
inline double magnitude(double x) { return __builtin_fabs(x); }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float quotient(float a, float b) { return a / b; }
inline double quotient(double a, double b) { return a / b; }
inline float reciprocal(float x) { return 1 / x; }
inline double reciprocal(double x) { return 1 / x; }
inline float square_root(float x) { return __builtin_sqrtf(x); }
inline double square_root(double x) { return __builtin_sqrt(x); }
inline float inverse_square_root(float x) { return 1 / __builtin_sqrtf(x); }
inline double inverse_square_root(double x) { return 1 / __builtin_sqrt(x); }

/// A NaN stays one.
template <class W>
W at_least(W x, W low) {
  return x < low ? low : x;
}
template <class W>
W at_most(W x, W high) {
  return x > high ? high : x;
}
inline float exponential(float x) { return __builtin_expf(x); }
inline double exponential(double x) { return __builtin_exp(x); }

// A GPU's compiler has these built in.
#define SF_FROM_LIBM(name)                                      \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
SF_FROM_LIBM(exp)
SF_FROM_LIBM(expm1)
SF_FROM_LIBM(log)
SF_FROM_LIBM(log1p)
SF_FROM_LIBM(sqrt)
SF_FROM_LIBM(erf)
SF_FROM_LIBM(erfc)
SF_FROM_LIBM(tanh)
SF_FROM_LIBM(sin)
SF_FROM_LIBM(cos)
SF_FROM_LIBM(floor)
SF_FROM_LIBM(ceil)
SF_FROM_LIBM(rint)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }

inline float power(float base, float exponent) {
  return __builtin_exp2f(exponent * __builtin_log2f(base));
}
inline double power(double base, double exponent) { return __builtin_pow(base, exponent); }

}  // namespace sf
