// What operations make of 8-bit integers.
#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

/// Padding holds it, so it shares the number of a pad's value.
inline constexpr AttributeSpec zero_point_attribute{SAILFIN_PADDING_VALUE, "zero_point",
                                                    ValueForm::real};

/// No sum of this many products of 255 and -128 overflows 32 bits.
inline constexpr int64_t most_int8_terms = 65536;

constexpr bool is_8_bit(DType type) { return type == DType::i8 || type == DType::u8; }

/// Of a convolution's x, or a matrix product's a.
inline int zero_point_of(const Operation& product) {
  return static_cast<int>(product.attributes().real(zero_point_attribute.id).value_or(0));
}

/// For a product whose first two ports are its operands, and whose sums have so many terms.
void check_int8_product(const Operation& product, std::size_t bias_port, int64_t terms);

/// Rejects a tensor that a chain, which may compute in f32, could not copy exactly.
void check_floating_or_8_bit(const Operation& operation, std::size_t port);

/// Whether it does with integers what only the CPU can.
bool is_quantized(const Operation& operation);

/// Packed i8 weights, the same for every instruction set.
///
/// A filter's terms are in the order [tap][channel], and end in zeros. A panel holds 16 filters as
/// [term / 4][filter][term % 4], and then the sum of each in 32 bits. Each group has its own
/// panels. Depthwise weights are [tap][channel] instead, in rows as wide as their panels would be.
struct Int8Panels {
  static constexpr int64_t width = 16;
  static constexpr int64_t quad_bytes = 4 * width;
  /// f32 holds any sum of this many products exactly.
  static constexpr int64_t most_depthwise_taps = 512;

  Int8Panels(const Tensor& weights, int64_t group_count);

  [[nodiscard]] bool is_depthwise() const {
    return groups > 1 && filters == 1 && channels == 1 && taps <= most_depthwise_taps;
  }
  [[nodiscard]] int64_t quads() const { return ceil_div(taps * channels, 4); }
  [[nodiscard]] int64_t panel_bytes() const { return (quads() + 1) * quad_bytes; }
  [[nodiscard]] int64_t group_panels() const { return ceil_div(filters, width); }
  [[nodiscard]] int64_t bytes() const;

  int64_t groups;
  int64_t filters;  ///< Of one group, as is the next.
  int64_t channels;
  int64_t taps;
};

}  // namespace sailfin::impl
