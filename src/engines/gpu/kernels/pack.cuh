// Elements that move together, and their conversion to and from the type that they are summed in.
#pragma once

#include "basics.cuh"

namespace sf {

template <class T>
constexpr bool is_half = same_type<T, f16> || same_type<T, bf16>;

/// The type that arithmetic on T is done in.
template <class T>
using Wide = Choose<is_half<T>, float, Choose<sizeof(T) == 1, int, T>>;

/// The widest single access.
constexpr int access_bytes = 16;

template <class T, int Lanes>
struct alignas(sizeof(T) * Lanes < access_bytes ? sizeof(T) * Lanes : access_bytes) Pack {
  T lane[Lanes];

  SF_DEVICE T& operator[](int i) { return lane[i]; }
  SF_DEVICE const T& operator[](int i) const { return lane[i]; }
};

SF_DEVICE float widen(bf16 value) { return bit_cast<float>(static_cast<u32>(value.bits) << 16); }
SF_DEVICE float widen(float value) { return value; }
SF_DEVICE double widen(double value) { return value; }
SF_DEVICE int widen(i8 value) { return value; }
SF_DEVICE int widen(u8 value) { return value; }
SF_DEVICE i32 widen(i32 value) { return value; }
SF_DEVICE i64 widen(i64 value) { return value; }

template <class T, int Lanes>
SF_DEVICE Array<Wide<T>, Lanes> widen(const Pack<T, Lanes>& pack) {
  Array<Wide<T>, Lanes> values;
  if constexpr (same_type<T, bf16> && Lanes > 1) {
    // From whole words, a lane takes one instruction instead of two.
    const auto pairs = bit_cast<Array<u32, Lanes / 2>>(pack);
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      values[i] = bit_cast<float>(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000U);
    }
  } else {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) values[i] = widen(pack[i]);
  }
  return values;
}

template <class T, int Lanes>
SF_DEVICE Pack<T, Lanes> narrow(const Array<Wide<T>, Lanes>& values) {
  if constexpr (is_half<T> && Lanes == 1) {
    return {{T{static_cast<u16>(round_pair(values[0], 0.0F, T{}))}}};
  } else if constexpr (is_half<T>) {
    Array<u32, Lanes / 2> pairs;
    SF_UNROLL
    for (int i = 0; i < Lanes / 2; ++i)
      pairs[i] = round_pair(values[2 * i], values[2 * i + 1], T{});
    return bit_cast<Pack<T, Lanes>>(pairs);
  } else {
    Pack<T, Lanes> pack;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) pack[i] = static_cast<T>(values[i]);
    return pack;
  }
}

template <class T, int Lanes>
SF_DEVICE Pack<T, Lanes> splat(T value) {
  Pack<T, Lanes> pack;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) pack[i] = value;
  return pack;
}

/// A pack as whole words. Left to itself, the compiler moves and selects narrow lanes one by one.
template <class T, int Lanes, int Bytes = sizeof(T) * Lanes>
using Words = Pack<Choose<Bytes >= 4, u32, Choose<Bytes == 2, u16, u8>>, (Bytes + 3) / 4>;

/// From global memory that this launch does not write, aligned as a Pack is. Zeros unless wanted.
template <int Lanes, class T>
SF_DEVICE Pack<T, Lanes> load_pack(const T* from, bool wanted = true) {
  constexpr int part_lanes = alignof(Pack<T, Lanes>) / sizeof(T);
  using Part = Words<T, part_lanes>;
  Array<Part, Lanes / part_lanes> parts{};
  SF_UNROLL
  for (int i = 0; i < Lanes / part_lanes; ++i) {
    if (wanted) parts[i] = read_only(reinterpret_cast<const Part*>(from) + i);
  }
  return bit_cast<Pack<T, Lanes>>(parts);
}

template <class T, int Lanes>
SF_DEVICE void store_pack(T* to, const Pack<T, Lanes>& pack) {
  *reinterpret_cast<Words<T, Lanes>*>(to) = bit_cast<Words<T, Lanes>>(pack);
}

}  // namespace sf
