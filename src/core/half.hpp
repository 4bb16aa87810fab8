// The two 16-bit floating-point formats, converted on the host. Rounding is to nearest, ties to
// even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace sailfin::impl {

template <int FractionBits>
struct Float16 {
  std::uint16_t bits;

  /// Rounds once, from double, so that the reference suffers no double rounding.
  static Float16 round(double value) {
    const unsigned sign = std::signbit(value) ? sign_bit : 0U;
    if (std::isnan(value)) return {static_cast<std::uint16_t>(sign | (sign_bit - 1))};
    const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 1);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), FractionBits - exponent));
    // The leading bit of `steps` carries into the exponent field.
    const double code = std::ldexp(exponent + bias - 1, FractionBits) + steps;
    return {
        static_cast<std::uint16_t>(sign | static_cast<unsigned>(std::min<double>(code, infinity)))};
  }

  explicit operator float() const {
    const unsigned magnitude = bits & (sign_bit - 1);
    const unsigned shifted = magnitude << (23 - FractionBits);
    constexpr auto rebias = std::bit_cast<float>(unsigned{254 - bias} << 23U);
    const float value = magnitude >= infinity ? std::bit_cast<float>(shifted | 0x7F800000U)
                                              : std::bit_cast<float>(shifted) * rebias;
    return (bits & sign_bit) != 0 ? -value : value;
  }

 private:
  static constexpr unsigned sign_bit = 0x8000;
  static constexpr int bias = (1 << (14 - FractionBits)) - 1;
  static constexpr unsigned infinity = unsigned{2 * bias + 1} << FractionBits;
};

using Half = Float16<10>;
using BFloat = Float16<7>;

}  // namespace sailfin::impl
