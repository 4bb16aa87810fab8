// Integer arithmetic that neither overflows silently nor truncates towards zero.
#pragma once

#include <cstdint>

#include "core/error.hpp"

namespace sailfin::impl {

using std::int64_t;

/// `what` names the quantity in the error.
inline int64_t checked_add(int64_t a, int64_t b, const char* what) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) reject("{} overflows 64 bits: {} + {}", what, a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b, const char* what) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) reject("{} overflows 64 bits: {} * {}", what, a, b);
  return product;
}

// Divisors are positive.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace sailfin::impl
