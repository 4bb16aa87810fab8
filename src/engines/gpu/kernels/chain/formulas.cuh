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

template <class W>
SF_DEVICE W normal_below(W x) {
  return erfc(x * W(-0.70710678118654752)) * W{0.5};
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
