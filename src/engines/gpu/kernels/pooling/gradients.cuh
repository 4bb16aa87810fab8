// How one output's dy reaches one of its taps. A rule prepares an Upstream from what it loads for
// the output, then adds that output's share to a tap's sum. An Upstream made of zeros adds nothing.
#pragma once

#include "pack.cuh"

namespace sf {

/// The element type of a slot that a kernel does not use.
struct Unused {
  u8 byte;
};

template <class Number>
SF_DEVICE Number sign_of(Number x) {
  return x > 0 ? 1 : x < 0 ? -1 : x;
}

template <class T>
struct AverageGradient {
  using Element = T;
  using Side = Unused;
  using Upstream = Wide<T>;
  static constexpr bool reads_x = false;
  /// Every tap gets the same share.
  static constexpr bool is_uniform = true;

  SF_DEVICE explicit AverageGradient(double /*p*/) {}

  SF_DEVICE Upstream prepare(Wide<T> dy, Wide<Side>, Wide<T> divisor, i64 /*plane_index*/) const {
    return dy * reciprocal(divisor);
  }
  SF_DEVICE void add(Wide<T>& sum, Upstream share, i64 /*key*/, Wide<T> /*x*/) const {
    sum += share;
  }
};

/// All of dy goes to the tap whose key is the saved index. With Signed, the infinity norm.
template <class T, class IndexElement, bool Signed>
struct MaxGradient {
  using Element = T;
  using Side = IndexElement;
  using Key = Choose<sizeof(Side) == 8, i64, int>;
  struct Upstream {
    Wide<T> dy;
    Key winner;
  };
  static constexpr bool reads_x = Signed;
  static constexpr bool is_uniform = false;

  SF_DEVICE explicit MaxGradient(double /*p*/) {}

  SF_DEVICE Upstream prepare(Wide<T> dy, Wide<Side> index, Wide<T> /*divisor*/,
                             i64 plane_index) const {
    if constexpr (sizeof(Side) < 8)
      return {dy, index};
    else
      return {dy, static_cast<i64>(static_cast<u64>(index) - plane_index)};
  }

  SF_DEVICE void add(Wide<T>& sum, Upstream upstream, i64 key, Wide<T> x) const {
    const bool won = upstream.winner == static_cast<Key>(key);
    if constexpr (Signed) {
      if (won && x != 0 && upstream.dy != 0) sum += upstream.dy * sign_of(x);
    } else {
      if (won) sum += upstream.dy;
    }
  }
};

/// dy * sign(x) * (|x| / y)^(p - 1). P is 1, 2, or 0 for any other.
template <class T, int P>
struct NormGradient {
  using Element = T;
  using Side = T;
  using Number = Wide<T>;
  /// x / y is x * scale * inverse, with the scale keeping the inverse finite. Zero if y is.
  struct Upstream {
    Number dy, scale, inverse;
  };
  static constexpr bool reads_x = true;
  static constexpr bool is_uniform = false;

  SF_DEVICE explicit NormGradient(double p) : exponent_{static_cast<Number>(p - 1)} {}

  SF_DEVICE Upstream prepare(Number dy, Number y, Number /*divisor*/, i64 /*plane_index*/) const {
    const Number scale = y == 0                 ? 0
                         : y < Number{0x1p-100} ? Number{0x1p60}
                         : y > Number{0x1p100}  ? Number{0x1p-8}
                                                : 1;
    return {dy, scale, reciprocal(y * scale)};
  }

  SF_DEVICE void add(Number& sum, Upstream upstream, i64 /*key*/, Number x) const {
    const Number ratio = x * upstream.scale * upstream.inverse;
    Number slope = P == 2 ? ratio : sign_of(x);
    if constexpr (P == 0) slope *= power(magnitude(ratio), exponent_);
    if ((x != 0) & (upstream.scale != 0)) sum = multiply_add(upstream.dy, slope, sum);
  }

 private:
  Number exponent_;
};

}  // namespace sf
