// What the function table's formulas are written in, on vectors, and right for every input.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CHAIN_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CHAIN_VECTOR_MATH
#undef SAILFIN_CPU_CHAIN_VECTOR_MATH
#else
#define SAILFIN_CPU_CHAIN_VECTOR_MATH
#endif

#include <cmath>
#include <numbers>

#include "engines/cpu/simd.hpp"
// Only now that the targets are chosen:
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

template <class T>
struct Vector {
  static constexpr hn::ScalableTag<T> d{};
  static constexpr bool is_double = std::is_same_v<T, double>;

  struct Mask {
    HWY_INLINE Mask operator&&(Mask other) const { return {hn::And(raw, other.raw)}; }
    HWY_INLINE Mask operator||(Mask other) const { return {hn::Or(raw, other.raw)}; }

    hn::Mask<hn::ScalableTag<T>> raw;
  };

  // NOLINTBEGIN(google-explicit-constructor): a formula mixes vectors and numbers.
  HWY_INLINE Vector(hn::Vec<hn::ScalableTag<T>> values) : raw{values} {}
  HWY_INLINE Vector(double value) : raw{hn::Set(d, static_cast<T>(value))} {}
  // NOLINTEND(google-explicit-constructor)

  HWY_INLINE Vector operator-() const { return hn::Neg(raw); }
  HWY_INLINE Vector operator+(Vector other) const { return raw + other.raw; }
  HWY_INLINE Vector operator-(Vector other) const { return raw - other.raw; }
  HWY_INLINE Vector operator*(Vector other) const { return raw * other.raw; }
  HWY_INLINE Vector operator/(Vector other) const { return raw / other.raw; }
  HWY_INLINE Mask operator<(Vector other) const { return {raw < other.raw}; }
  HWY_INLINE Mask operator>(Vector other) const { return {raw > other.raw}; }
  HWY_INLINE Mask operator<=(Vector other) const { return {raw <= other.raw}; }
  HWY_INLINE Mask operator>=(Vector other) const { return {raw >= other.raw}; }
  HWY_INLINE Mask operator==(const Vector& other) const { return {hn::Eq(raw, other.raw)}; }

  hn::Vec<hn::ScalableTag<T>> raw;
};

namespace math {

#define SF_VECTOR_FUNCTION \
  template <class W>       \
  HWY_INLINE W

SF_VECTOR_FUNCTION select(typename W::Mask mask, W yes, W no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}
SF_VECTOR_FUNCTION at_least(W x, W low) { return raised(x.raw, low.raw); }
SF_VECTOR_FUNCTION at_most(W x, W high) { return lowered(x.raw, high.raw); }
SF_VECTOR_FUNCTION magnitude(W x) { return hn::Abs(x.raw); }
SF_VECTOR_FUNCTION multiply_add(W a, W b, W c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
SF_VECTOR_FUNCTION quotient(W a, W b) { return a / b; }
SF_VECTOR_FUNCTION sqrt(W x) { return hn::Sqrt(x.raw); }
SF_VECTOR_FUNCTION inverse_square_root(W x) { return W(1) / sqrt(x); }

/// For what Highway lacks, or has for only a part of its domain.
template <class T, class Scalar>
HWY_INLINE Vector<T> by_lanes(const Scalar& scalar, Vector<T> x, Vector<T> other = 0) {
  T values[lanes<T>];
  T others[lanes<T>];
  hn::StoreU(x.raw, x.d, values);
  hn::StoreU(other.raw, x.d, others);
  std::ranges::transform(values, others, values, scalar);
  return hn::LoadU(x.d, values);
}

// NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
SF_VECTOR_FUNCTION unless_nan(W x, W value) { return select(x == x, value, x); }

/// The highest power's factor comes first.
SF_VECTOR_FUNCTION polynomial(W x, double highest, auto... factors) {
  W sum = highest;
  ((sum = multiply_add(sum, x, W(factors))), ...);
  return sum;
}

/// 2^n e^r, where x = n ln 2 + r. The factors are a minimax fit of e^r, within 4e-9.
HWY_INLINE Vector<float> exp(Vector<float> x) {
  using W = Vector<float>;
  const hn::RebindToUnsigned<decltype(W::d)> du;
  // At the lower bound both powers of two are zero, which spares a slow underflow.
  x = clamp(x.raw, W(-176).raw, W(176).raw);
  // Adding this rounds n, and leaves it in the lowest bits with twice the exponent's bias.
  const W rounder = 0x1.8p23 + 2 * 127;
  const W biased = multiply_add(x, W(std::numbers::log2e), rounder);
  const W n = biased - rounder;
  constexpr double short_ln2 = 0x1.63p-1;  // Its products with n are exact.
  const W r = multiply_add(n, W(short_ln2 - std::numbers::ln2), multiply_add(n, W(-short_ln2), x));
  const auto both = hn::BitCast(du, biased.raw);
  const auto half = hn::ShiftRight<1>(both);
  return polynomial(r, 0.00138144667, 0.00836878043, 0.0416683942, 0.166665201, 0.499999934, 1, 1) *
         hn::BitCast(W::d, hn::ShiftLeft<23>(half)) *
         hn::BitCast(W::d, hn::ShiftLeft<23>(both - half));
}
HWY_INLINE Vector<double> exp(Vector<double> x) {
  return by_lanes([](double a, double) { return std::exp(a); }, x);
}

/// For x of 0 or less.
SF_VECTOR_FUNCTION decay(W x) {
  if constexpr (!W::is_double) return exp(x);
  return unless_nan<W>(x, hn::Exp(W::d, at_least(x, W(-2000)).raw));
}
SF_VECTOR_FUNCTION exponential(W x) { return decay(W::is_double ? at_most(x, W(706)) : x); }

SF_VECTOR_FUNCTION expm1(W x) {
  return unless_nan<W>(x, hn::Expm1(W::d, at_most(at_least(x, W(-80)), W(80)).raw));
}

SF_VECTOR_FUNCTION log(W x) {
  const W beyond = select(x == 0, W(-HUGE_VAL), select(x < 0, W(NAN), x));
  return select<W>(x > 0 && x < HUGE_VAL, hn::Log(W::d, x.raw), beyond);
}

/// For x from 0 to 1.
SF_VECTOR_FUNCTION log1p(W x) { return unless_nan<W>(x, hn::Log1p(W::d, x.raw)); }

SF_VECTOR_FUNCTION tanh(W x) { return unless_nan<W>(x, hn::Tanh(W::d, x.raw)); }

SF_VECTOR_FUNCTION pow(W x, W exponent) {
  return by_lanes([](auto a, auto b) { return std::pow(a, b); }, x, exponent);
}

SF_VECTOR_FUNCTION sin(W x) {
  return by_lanes([](auto a, auto) { return std::sin(a); }, x);
}
SF_VECTOR_FUNCTION cos(W x) {
  return by_lanes([](auto a, auto) { return std::cos(a); }, x);
}
SF_VECTOR_FUNCTION floor(W x) { return hn::Floor(x.raw); }
SF_VECTOR_FUNCTION ceil(W x) { return hn::Ceil(x.raw); }
SF_VECTOR_FUNCTION rint(W x) { return hn::Round(x.raw); }

/// Leaves a division for its caller to share.
template <class W>
struct Fraction {
  W above;
  W below;
};

/// Quotients underflow gradually if both of their terms are scaled by this.
inline constexpr double headroom = 0x1p64;

/// headroom * e^(rate * x) for floats, as 2^n times the (3, 3) Pade approximant of the rest, which
/// is within 6e-9. The exponent is from -132.5, which gives 0, to 40.
template <class W>
HWY_INLINE Fraction<W> exp_fraction(W x, double rate) {
  const hn::RebindToUnsigned<decltype(W::d)> du;
  const W rounder = 0x1.8p23 + 127 + 64;
  const W biased = multiply_add(x, W(rate * std::numbers::log2e), rounder);
  const W rest = multiply_add(biased - rounder, W(-std::numbers::ln2 / rate), x);
  const W square = rest * rest;
  const W even = square + 10 / (rate * rate);
  const W odd = multiply_add(square, W(rate / 12), W(5 / rate));
  const W power = hn::BitCast(W::d, hn::ShiftLeft<23>(hn::BitCast(du, biased.raw)));
  return {multiply_add(rest, odd, even) * power, hn::NegMulAdd(rest.raw, odd.raw, even.raw)};
}

SF_VECTOR_FUNCTION logistic(W x) {
  if constexpr (W::is_double) {
    const W small = decay(-magnitude(x));
    return select(x < 0, small, W(1)) / (small + 1);
  }
  const auto [above, below] = exp_fraction(at_most(at_least(x, W(-132.5)), W(40)), 1);
  return above / multiply_add(below, W(headroom), above);
}

/// The normal distribution beyond |x|, for floats. The factors are a minimax fit of that over
/// e^(-x^2 / 2), within 1e-7 (1 + x^2 / 4): rounding x^2 loses about as much.
SF_VECTOR_FUNCTION normal_tail(W x) {
  const W size = at_most(magnitude(x), W(16.27));
  const auto [above, below] = exp_fraction(size * size, -0.5);
  return above * polynomial(size, 0.0149104847, 0.110526725, 0.346345108, 0.5) /
         (below * polynomial(size, 0.0373843964 * headroom, 0.276715621 * headroom,
                             0.910401406 * headroom, 1.49057091 * headroom, headroom));
}

SF_VECTOR_FUNCTION normal_below(W x) {
  if constexpr (W::is_double)
    return by_lanes([](double a, double) { return std::erfc(-a / std::numbers::sqrt2) / 2; }, x);
  const W tail = normal_tail(x);
  return select(x < 0, tail, W(1) - tail);
}

SF_VECTOR_FUNCTION erf(W x) {
  if constexpr (W::is_double) return by_lanes([](double a, double) { return std::erf(a); }, x);
  // Taylor's series keeps small results accurate.
  const W series = polynomial(x * x, 1.0 / 685440, -1.0 / 75600, 1.0 / 9360, -1.0 / 1320, 1.0 / 216,
                              -1.0 / 42, 1.0 / 10, -1.0 / 3, 1);
  const W far = W(1) - normal_tail(x * std::numbers::sqrt2) * 2;
  return select(magnitude(x) < 0.75, x * series * (2 * std::numbers::inv_sqrtpi),
                select(x < 0, -far, far));
}

#undef SF_VECTOR_FUNCTION

}  // namespace math
}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
