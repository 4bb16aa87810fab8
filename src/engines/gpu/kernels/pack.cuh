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

/// From global memory that this launch does not write, aligned as a Pack is.
template <int Lanes, class T>
SF_DEVICE Pack<T, Lanes> load_pack(const T* from) {
  constexpr int part_lanes = alignof(Pack<T, Lanes>) / sizeof(T);
  Array<Pack<T, part_lanes>, Lanes / part_lanes> parts;
  SF_UNROLL
  for (int i = 0; i < Lanes / part_lanes; ++i) {
    parts[i] = read_only(reinterpret_cast<const Pack<T, part_lanes>*>(from) + i);
  }
  return bit_cast<Pack<T, Lanes>>(parts);
}

template <class T, int Lanes>
SF_DEVICE void store_pack(T* to, const Pack<T, Lanes>& pack) {
  // As whole words: left to itself, the compiler may store narrow lanes one by one.
  using Word = Choose<sizeof pack >= 4, u32, Choose<sizeof pack == 2, u16, u8>>;
  using Words = Pack<Word, sizeof pack / sizeof(Word)>;
  *reinterpret_cast<Words*>(to) = bit_cast<Words>(pack);
}

/// A kernel passes what it loads through one pointwise chain and what it stores through another.
/// This is the empty one.
struct NoChain {
  template <class T, int Lanes>
  static SF_DEVICE Pack<T, Lanes> apply(const Pack<T, Lanes>& pack) {
    return pack;
  }
};

}  // namespace sf
