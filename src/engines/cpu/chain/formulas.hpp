// What a chain's instructions compute, on vectors. Comparisons let NaN through.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CHAIN_FORMULAS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CHAIN_FORMULAS
#undef SAILFIN_CPU_CHAIN_FORMULAS
#else
#define SAILFIN_CPU_CHAIN_FORMULAS
#endif

#include <cmath>
#include <numbers>

#include "engines/chain.hpp"
#include "engines/cpu/simd.hpp"
// Only now that the targets are chosen:
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

template <class W>
class Formulas {
  static constexpr hn::ScalableTag<W> d{};
  using V = hn::Vec<hn::ScalableTag<W>>;

 public:
  /// Calls use(a function of as many vectors as the instruction has arguments).
  template <class Use>
  static void with(Math math, const Use& use) {
    switch (math) {
      case Math::add:
        return use([](V a, V b) HWY_ATTR { return a + b; });
      case Math::subtract:
        return use([](V a, V b) HWY_ATTR { return a - b; });
      case Math::multiply:
        return use([](V a, V b) HWY_ATTR { return a * b; });
      case Math::multiply_and_add:
        return use([](V a, V b, V c) HWY_ATTR { return hn::MulAdd(a, b, c); });
      case Math::inverse_root:
        return use([](V x) HWY_ATTR { return all(1) / hn::Sqrt(x); });
      case Math::relu:
        return use([](V x) HWY_ATTR { return hn::IfThenZeroElse(x < all(0), x); });
      case Math::clip:
        return use([](V x, V low, V high) HWY_ATTR { return clamp(x, low, high); });
      case Math::leaky_relu:
        return use([](V x, V slope) HWY_ATTR { return leak(x, x, slope); });
      case Math::sigmoid:
        return use([](V x) HWY_ATTR { return logistic(x); });
      case Math::tanh:
        return use([](V x) HWY_ATTR { return unless_nan(x, hn::Tanh(d, x)); });
      case Math::silu:
        return use([](V x) HWY_ATTR { return x * logistic(x); });
      case Math::gelu:
        return use([](V x) HWY_ATTR { return x * normal_below(x); });
      case Math::gelu_tanh:
        return use([](V x) HWY_ATTR { return x * logistic(x * steepness(x, 1)); });
      case Math::hard_swish:
        return use([](V x) HWY_ATTR { return x * (clamp(x + all(3), all(0), all(6)) / all(6)); });
      case Math::relu_gradient:
        return use([](V dy, V at) HWY_ATTR { return hn::IfThenZeroElse(at <= all(0), dy); });
      case Math::clip_gradient:
        return use([](V dy, V at, V low, V high)
                       HWY_ATTR { return hn::IfThenZeroElse(hn::Or(at <= low, at >= high), dy); });
      case Math::leaky_relu_gradient:
        return use([](V dy, V x, V slope) HWY_ATTR { return leak(dy, x, slope); });
      case Math::sigmoid_gradient:
        return use([](V dy, V y) HWY_ATTR { return dy * y * (all(1) - y); });
      case Math::tanh_gradient:
        return use([](V dy, V y) HWY_ATTR { return dy * hn::NegMulAdd(y, y, all(1)); });
      case Math::silu_gradient:
        return use([](V dy, V x) HWY_ATTR { return dy * gated_slope(x, x); });
      case Math::gelu_gradient:
        return use([](V dy, V x) HWY_ATTR { return dy * gelu_slope(x); });
      case Math::gelu_tanh_gradient:
        return use([](V dy, V x) HWY_ATTR {
          return dy * gated_slope(x * steepness(x, 1), x * steepness(x, 3));
        });
      default:
        return use([](V dy, V x) HWY_ATTR { return hard_swish_gradient(dy, x); });
    }
  }

 private:
  static HWY_INLINE V all(double value) { return hn::Set(d, static_cast<W>(value)); }
  static HWY_INLINE V unless_nan(V x, V value) { return hn::IfThenElse(hn::Eq(x, x), value, x); }
  static HWY_INLINE V leak(V value, V x, V slope) {
    return hn::IfThenElse(x > all(0), value, value * slope);
  }

  /// exp(-x), for x of 0 or more.
  static HWY_INLINE V decay(V x) {
    return unless_nan(x, hn::Exp(d, hn::Neg(hn::Min(x, all(2000)))));
  }

  static HWY_INLINE V logistic(V x) {
    const V small = decay(hn::Abs(x));
    return hn::IfThenElse(x < all(0), small, all(1)) / (all(1) + small);
  }

  static HWY_INLINE V normal_below(V x) {
    if constexpr (std::is_same_v<W, double>) {
      W values[lanes<W>];
      hn::StoreU(x, d, values);
      for (W& value : values) value = std::erfc(-value / std::numbers::sqrt2) / 2;
      return hn::LoadU(d, values);
    } else {
      // The tail beyond |x| is t * exp(-x^2 / 2) times this least-squares fit, within 2e-7.
      const V t = all(3) / (all(3) + hn::Abs(x));
      V fit = all(-0.0228451211);
      for (const double term : {0.129798397, -0.271305978, 0.218547285, -0.0528012328, 0.119560398,
                                0.11253415, 0.133555993, 0.132956117})
        fit = hn::MulAdd(fit, t, all(term));
      const V tail = t * fit * decay(x * x * all(0.5));
      return hn::IfThenElse(x < all(0), tail, all(1) - tail);
    }
  }

  static HWY_INLINE V gelu_slope(V x) {
    const V density = decay(x * x * all(0.5)) * all(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return hn::MulAdd(x, density, normal_below(x));
  }

  /// GELU's (1 + tanh(u)) / 2 is logistic(2u). This is 2u / x, or with three cubics 2u's slope.
  static HWY_INLINE V steepness(V x, int cubics) {
    return all(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
           hn::MulAdd(x * x, all(0.044715 * cubics), all(1));
  }

  /// The slope of x * logistic(u), given u and x * du/dx.
  static HWY_INLINE V gated_slope(V u, V stretch) {
    const V gate = logistic(u);
    return gate * hn::MulAdd(stretch, all(1) - gate, all(1));
  }

  static HWY_INLINE V hard_swish_gradient(V dy, V x) {
    const V between = dy * hn::MulAdd(x, all(1.0 / 3), all(0.5));
    return hn::IfThenZeroElse(x <= all(-3), hn::IfThenElse(x >= all(3), dy, between));
  }
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
