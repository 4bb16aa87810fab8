// The chains that most quantized layers end in, which one loop runs in registers. They are as
// quantize() and dequantize() in the frontend spell them.
#pragma once

#include <cmath>
#include <optional>

#include "engines/chain.hpp"
#include "engines/cpu/int8/layer.hpp"

namespace sailfin::impl::cpu::int8 {

/// quantize(sums * factor + bias), and then perhaps quantize(dequantize(that) + dequantize(other)),
/// with or without the other. A ReLU or a clip may come before the last quantize.
struct Requantization {
  /// Its loop takes channels in multiples of this.
  static constexpr int64_t granule = 8;

  struct Step {
    float scale = 1;
    Coding coding{};
    float low = -INFINITY;
    float high = INFINITY;
    bool is_clipped = false;
  };

  /// A value for each channel: an operand in f32, or else a number.
  struct Parameter {
    std::optional<std::size_t> operand{};
    float number = 0;
  };

  struct Middle {
    Step first;  ///< Quantizes the layer's own result,
    Step own;    ///< which this dequantizes.
    Step other;
  };

  struct Rows {
    const float* sums;
    const float* factors;
    const float* biases;
    const std::uint8_t* other;
    int64_t other_step;
    std::uint8_t* to;
    int64_t to_step;
    int64_t pixels;
    int64_t channels;
  };

  static std::optional<Requantization> of(const Chain& chain);

  Parameter factor{};
  Parameter bias{};
  std::optional<Middle> middle{};
  std::optional<std::size_t> residual{};  ///< The other's operand.
  Step last{};
  std::size_t output = 0;
};

}  // namespace sailfin::impl::cpu::int8
