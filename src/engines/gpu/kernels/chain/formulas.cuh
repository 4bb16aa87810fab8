// The function table, on a float or a double.
#pragma once

#include "basics.cuh"

namespace sf::math {

template <class W>
SF_DEVICE W select(bool condition, W yes, W no) {
  return condition ? yes : no;
}

template <class W>
SF_DEVICE W logistic(W x) {
  return quotient(W{1}, 1 + exponential(-x));
}

SF_DEVICE double normal_below(double x) { return erfc(x * -0.70710678118654752) / 2; }

/// The fit of the CPU's normal_tail, in a third of erfc's instructions.
SF_DEVICE float normal_below(float x) {
  const float size = at_most(magnitude(x), 16.27F);
  const auto polynomial = [&](float sum, auto... factors) {
    return ((sum = multiply_add(sum, size, factors)), ...);
  };
  const float ratio =
      polynomial(0.0149104847F, 0.110526725F, 0.346345108F, 0.5F) *
      reciprocal(polynomial(0.0373843964F, 0.276715621F, 0.910401406F, 1.49057091F, 1.0F));
  const float tail = ratio * exponential(size * size * -0.5F);
  return x < 0 ? tail : 1 - tail;
}

#define SF_LIST(...) __VA_ARGS__
#define SF_FORMULA(name, arguments, ...)           \
  template <class W, class... Rest>                \
  static SF_DEVICE W name(W first, Rest... rest) { \
    const W values[]{first, W(rest)...};           \
    const auto& [SF_LIST arguments] = values;      \
    return __VA_ARGS__;                            \
  }
#define SF_ROW(name, ...)       \
  struct name {                 \
    SF_FORMULA(of, __VA_ARGS__) \
  };
#define SF_HELPER SF_FORMULA
#define SF_FUNCTION(name, ...) SF_ROW(name##_function, __VA_ARGS__)
#define SF_GRADIENT(name, ...) SF_ROW(name##_gradient, __VA_ARGS__)
#include "core/function_table.hpp"

}  // namespace sf::math
