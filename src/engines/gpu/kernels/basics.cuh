// What kernels would otherwise take from the standard library, and fast integer division.
#pragma once

#include "hardware.cuh"

namespace sf {

template <class A, class B>
constexpr bool same_type = false;
template <class A>
constexpr bool same_type<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using Choose = typename Choice<Condition, Then, Else>::Type;

/// Stays in registers as long as every index is a constant once loops are unrolled.
template <class T, int Size>
struct Array {
  T values[Size];

  SF_DEVICE T& operator[](int i) { return values[i]; }
  SF_DEVICE const T& operator[](int i) const { return values[i]; }
};

template <class T>
SF_DEVICE constexpr T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
SF_DEVICE constexpr T most(T a, T b) {
  return a < b ? b : a;
}

template <class W>
SF_DEVICE bool is_nan(W x) {
  return x != x;
}
template <class W>
SF_DEVICE bool is_finite(W x) {
  return !is_nan(x * 0);
}

/// Whether 0 <= i < end.
template <class Index>
SF_DEVICE bool within(Index i, Index end) {
  using Unsigned = Choose<sizeof(Index) == 4, u32, u64>;
  return static_cast<Unsigned>(i) < static_cast<Unsigned>(end);
}

// Dividends must not be negative.
SF_DEVICE i32 divide(i32 n, const Divider& by) {
  const auto bits = static_cast<u32>(n);
  return static_cast<i32>((multiply_high(bits, by.multiplier) + bits) >> by.shift);
}
SF_DEVICE i64 divide(i64 n, const Divider& by) { return n / by.value; }

template <class Index>
SF_DEVICE Index divide_up(Index n, const Divider& by) {
  return divide(n + static_cast<Index>(by.value) - 1, by);
}

/// Peels the innermost coordinate off a flat index: returns n % by, and leaves n / by.
template <class Index>
SF_DEVICE Index peel(Index& n, const Divider& by) {
  const Index whole = n;
  n = divide(whole, by);
  return whole - n * static_cast<Index>(by.value);
}

}  // namespace sf
