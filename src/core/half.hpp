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

  /// As round, but quick enough for kernels.
  static Float16 narrow(float value) {
    constexpr unsigned dropped = 23 - FractionBits;
    const auto all = std::bit_cast<unsigned>(value);
    const unsigned magnitude = all & 0x7FFFFFFFU;
    const unsigned nudge = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1U);
    unsigned code = std::min((magnitude - rebias + nudge) >> dropped, infinity);
    if constexpr (rebias != 0) {
      // Subnormal: adding this aligns the value's last place with the sum's.
      constexpr unsigned aligner = rebias + ((dropped + 1) << 23U);
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(aligner);
      const unsigned is_small = magnitude < rebias + (1U << 23U) ? ~0U : 0U;
      code ^= (code ^ (std::bit_cast<unsigned>(sum) - aligner)) & is_small;
    }
    if (magnitude > 0x7F800000U) code = sign_bit - 1;
    return {static_cast<std::uint16_t>((all >> 16U & sign_bit) | code)};
  }

  explicit operator float() const {
    const unsigned magnitude = bits & (sign_bit - 1);
    const unsigned shifted = magnitude << (23 - FractionBits);
    unsigned code = magnitude >= infinity ? shifted | 0x7F800000U : shifted + rebias;
    if constexpr (rebias != 0) {
      // Subnormal: as a product of normal numbers, which no flush-to-zero mode touches.
      constexpr auto unit = std::bit_cast<float>(rebias - (unsigned{FractionBits - 1} << 23U));
      const unsigned is_small = magnitude < 1U << FractionBits ? ~0U : 0U;
      code ^= (code ^ std::bit_cast<unsigned>(static_cast<float>(magnitude) * unit)) & is_small;
    }
    return std::bit_cast<float>(code | (bits & sign_bit) << 16U);
  }

 private:
  static constexpr unsigned sign_bit = 0x8000;
  static constexpr int bias = (1 << (14 - FractionBits)) - 1;
  static constexpr unsigned rebias = unsigned{127 - bias} << 23U;
  static constexpr unsigned infinity = unsigned{2 * bias + 1} << FractionBits;
};

using Half = Float16<10>;
using BFloat = Float16<7>;

}  // namespace sailfin::impl
