// An int8 convolution as its kernels see it.
#pragma once

#include "engines/engine.hpp"
#include "ops/convolution.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl::cpu::int8 {

/// Kernels read every byte as unsigned. For i8 they flip its sign bit, which adds 128.
struct Coding {
  static Coding of(DType type, int zero_point) {
    const int shift = type == DType::i8 ? 128 : 0;
    return {static_cast<std::uint8_t>(shift), static_cast<std::uint8_t>(zero_point + shift)};
  }

  std::uint8_t flip = 0;
  std::uint8_t zero = 0;  ///< The zero point, after the flip.
};

/// Filters whose sums go to the epilogue together: a cache line of 8-bit results. It is also the
/// pitch of those sums, from pixel to pixel.
inline constexpr int64_t block_filters = 64;

struct Layer {
  explicit Layer(const Convolution& conv)
      : axes{conv.volume_axes()},
        strides{volume_strides(conv.x())},
        panels{conv.weights(), conv.groups},
        batch{conv.batch()},
        coding{Coding::of(conv.type(), zero_point_of(conv))},
        flipped{conv.flipped} {}

  /// Of the result. They are numbered in row-major order, through the whole batch.
  [[nodiscard]] int64_t pixels() const {
    return batch * axes[0].output * axes[1].output * axes[2].output;
  }

  std::array<WindowAxis, 3> axes;
  std::array<int64_t, 5> strides;  ///< Of x.
  Int8Panels panels;
  int64_t batch;
  Coding coding;
  bool flipped;
};

/// What a task works on. The weights are packed, and the scratch is its worker's own.
struct Memory {
  const std::uint8_t* x;
  const std::int8_t* weights;
  std::span<void* const> chain_ports;
  std::byte* scratch;
};

/// Writes Int8Panels.
void pack_weights(const Tensor& weights, const Int8Panels& panels, const void* from, void* to,
                  const Threads& threads);

}  // namespace sailfin::impl::cpu::int8
