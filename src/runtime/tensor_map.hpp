// How Hopper's TMA sees a tensor. It copies lines of 128 or 64 bytes to
// shared memory, swizzled, and reads zeros outside the tensor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sailfin::impl {

inline constexpr std::size_t tensor_map_bytes = 128;
inline constexpr std::size_t tensor_map_alignment = 64;

/// The innermost axis comes first, and is contiguous.
struct TensorMapSpec {
  /// Only tf32 changes what it copies: it rounds f32 as it loads.
  enum class Element : std::uint8_t { any_16_bits, f32, tf32 };

  [[nodiscard]] std::uint32_t element_bytes() const {
    return element == Element::any_16_bits ? 2 : 4;
  }

  Element element = Element::any_16_bits;
  unsigned rank = 0;
  std::array<std::uint64_t, 5> extents{};
  std::array<std::uint64_t, 4> stride_bytes{};  ///< From the second axis on.
  std::array<std::uint32_t, 5> steps{1, 1, 1, 1, 1};
  std::array<std::uint32_t, 5> box{};

  /// If not 0, a copy walks this many pixels instead of taking a box. Along each spatial axis it
  /// runs from the lower corner to the last position plus the upper corner.
  std::uint32_t pixels = 0;
  std::array<int, 3> lower_corner{};
  std::array<int, 3> upper_corner{};
};

}  // namespace sailfin::impl
