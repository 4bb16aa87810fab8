// What a chain's instructions compute, for float or double. Comparisons let NaN through.
#pragma once

#include "basics.cuh"

#define SF_FORMULA(name, expression, ...) \
  struct name {                           \
    template <class W>                    \
    static SF_DEVICE W of(__VA_ARGS__) {  \
      return expression;                  \
    }                                     \
  }

namespace sf::math {

template <class W>
SF_DEVICE W logistic(W x) {
  return quotient(W{1}, 1 + exponential(-x));
}

template <class W>
SF_DEVICE W normal_below(W x) {
  return complementary_error(x * W(-0.70710678118654752)) * W{0.5};
}

template <class W>
SF_DEVICE W normal_density(W x) {
  return exponential(x * x * W{-0.5}) * W(0.39894228040143268);
}

/// GELU's (1 + tanh(u)) / 2 is logistic(2u). This is 2u / x, or with three cubics 2u's slope.
template <class W>
SF_DEVICE W steepness(W x, int cubics) {
  return W(1.5957691216057307) * multiply_add(x * x, W(0.044715 * cubics), W{1});
}

/// The slope of x * logistic(u), given u and x * du/dx.
template <class W>
SF_DEVICE W gated_slope(W u, W stretch) {
  const W gate = logistic(u);
  return gate * multiply_add(stretch, 1 - gate, W{1});
}

template <class W>
SF_DEVICE W clamp(W x, W low, W high) {
  return at_most(at_least(x, low), high);
}

SF_FORMULA(add, a + b, W a, W b);
SF_FORMULA(subtract, a - b, W a, W b);
SF_FORMULA(multiply, (a * b), W a, W b);
SF_FORMULA(multiply_and_add, multiply_add(a, b, c), W a, W b, W c);
SF_FORMULA(inverse_root, inverse_square_root(x), W x);

SF_FORMULA(relu, at_least(x, W{0}), W x);
SF_FORMULA(clip, clamp(x, low, high), W x, W low, W high);
SF_FORMULA(leaky_relu, x > 0 ? x : x * slope, W x, W slope);
SF_FORMULA(sigmoid, logistic(x), W x);
SF_FORMULA(tanh, hyperbolic_tangent(x), W x);
SF_FORMULA(silu, (x * logistic(x)), W x);
SF_FORMULA(gelu, (x * normal_below(x)), W x);
SF_FORMULA(gelu_tanh, (x * logistic(x * steepness(x, 1))), W x);
SF_FORMULA(hard_swish, (x * (clamp(x + 3, W{0}, W{6}) * W(1.0 / 6))), W x);

SF_FORMULA(relu_gradient, at <= 0 ? 0 : dy, W dy, W at);
SF_FORMULA(clip_gradient, at <= low || at >= high ? 0 : dy, W dy, W at, W low, W high);
SF_FORMULA(leaky_relu_gradient, x > 0 ? dy : dy * slope, W dy, W x, W slope);
SF_FORMULA(sigmoid_gradient, (dy * y * (1 - y)), W dy, W y);
SF_FORMULA(tanh_gradient, (dy * multiply_add(-y, y, W{1})), W dy, W y);
SF_FORMULA(silu_gradient, (dy * gated_slope(x, x)), W dy, W x);
SF_FORMULA(gelu_gradient, (dy * multiply_add(x, normal_density(x), normal_below(x))), W dy, W x);
SF_FORMULA(gelu_tanh_gradient, (dy * gated_slope(x * steepness(x, 1), x* steepness(x, 3))), W dy,
           W x);
SF_FORMULA(hard_swish_gradient,
           x <= -3  ? 0
           : x >= 3 ? dy
                    : dy * multiply_add(x, W(1.0 / 3), W{0.5}),
           W dy, W x);

}  // namespace sf::math

#undef SF_FORMULA
