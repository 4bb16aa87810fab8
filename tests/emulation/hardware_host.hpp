// The host form of hardware.cuh. hardware_cuda.cuh documents each name.
#pragma once

#include "machine.hpp"

// No attribute can carry the bound, so the emulator copies it into a ThreadBound parameter.
#define SF_KERNEL(...)
#define SF_DEVICE inline
#define SF_UNROLL
#define SF_UNROLL_BY(count)

// One width runs the code for pairs and the other its fallback.
#define SF_HAS_PAIRS (SF_HOST_LANES == 32)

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
  return host::shuffle_xor(value, mask, site);
}

inline u32 shuffle(u32 value, int lane, host::Site site = host::caller()) {
  u32 all[lanes];
  host::gather_lanes(all, &value, sizeof value, site);
  return all[lane];
}

inline u64 ballot(bool yes, host::Site site = host::caller()) {
  bool all[lanes];
  host::gather_lanes(all, &yes, sizeof yes, site);
  u64 bits = 0;
  for (int i = 0; i < lanes; ++i) bits |= u64{all[i]} << i;
  return bits;
}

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

inline void start_copy(void* shared, const void* global, host::Site site = host::caller()) {
  host::start_copy(shared, read_only(static_cast<const host::Chunk*>(global), site), site);
}

inline void start_copy_or_clear(void* shared, const void* global, bool wanted,
                                host::Site site = host::caller()) {
  wanted ? start_copy(shared, global, site) : host::start_copy(shared, {}, site);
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

// ---- Bits ----

template <class To, class From>
To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

inline u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
inline int lowest_bit(u64 bits) { return __builtin_ctzll(bits); }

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

inline float widen_half(u16 bits, f16) { return widen_f16(bits); }
inline float widen_half(u16 bits, bf16) { return bit_cast<float>(u32{bits} << 16); }

}  // namespace host

template <bool Transposed>
void load_matrices(u32 (&words)[4], const void* row, host::Site site = host::caller()) {
  host::check_matrix_row(row, site);
  u16 matrices[4][8][8];
  host::gather_lanes(matrices, row, sizeof matrices[0][0], site);
  const u32 r = thread_index() % lanes / 4;
  const u32 c = thread_index() % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto& m = matrices[i];
    words[i] = Transposed ? m[c][r] | u32{m[c + 1][r]} << 16 : m[r][c] | u32{m[r][c + 1]} << 16;
  }
}

template <class Half>
void multiply_matrices(float (&sums)[4], const u32 (&left)[4], u32 right0, u32 right1, Half,
                       host::Site site = host::caller()) {
  const u32 words[6] = {left[0], left[1], left[2], left[3], right0, right1};
  float own[6][2];
  for (int i = 0; i < 12; ++i)
    own[i / 2][i % 2] = host::widen_half(static_cast<u16>(words[i / 2] >> i % 2 * 16), Half{});
  float all[8][4][6][2];  // Row, pair of columns, matrix, column.
  host::gather_lanes(all, own, sizeof own, site);
  const auto& left_row = all[thread_index() % lanes / 4];
  for (int i = 0; i < 4; ++i) {
    const auto& right_row = all[thread_index() % 4 * 2 + i % 2];
    for (int k = 0; k < 16; ++k)
      sums[i] +=
          left_row[k / 2 % 4][k / 8 * 2 + i / 2][k % 2] * right_row[k / 2 % 4][4 + k / 8][k % 2];
  }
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
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }

inline float power(float base, float exponent) {
  return __builtin_exp2f(exponent * __builtin_log2f(base));
}
inline double power(double base, double exponent) { return __builtin_pow(base, exponent); }

}  // namespace sf
