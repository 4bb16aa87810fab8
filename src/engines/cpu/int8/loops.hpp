// The vector loops of int8 convolution. Each writes exact sums as f32, block_filters from one pixel
// to the next, and whole panels of them.
#pragma once

#include "engines/cpu/int8/layer.hpp"
#include "engines/cpu/int8/requantization.hpp"

namespace sailfin::impl::cpu::int8 {

/// Eight terms that were taken out of a row, since they are too large for its fast products.
struct Outlier {
  std::int32_t row;
  std::int32_t quad;  ///< The first of two.
  std::array<std::uint8_t, 8> terms;
};

/// Rows of an im2col matrix, and one panel to multiply them by.
struct PanelProduct {
  const std::byte* rows;
  int64_t row_bytes;
  int64_t count;
  const std::int8_t* panel;
  const std::int8_t* next_panel;  ///< To prefetch.
  int64_t quads;
  std::uint8_t zero;
  std::span<const Outlier> outliers;  ///< By row.
  std::byte* scratch;                 ///< Twice a panel's size.
  float* sums;
};

/// What a GEMM needs of an instruction set.
struct InnerProduct {
  std::string_view name;
  /// With 2, rows hold x less its zero point. With 1, they hold unsigned bytes.
  int64_t element_bytes;
  /// It may read and write whole tiles of so many rows,
  int64_t tile_rows;
  /// and of so many quads, to which rows are filled with zeros.
  int64_t tile_quads;
  void (*multiply)(const PanelProduct&);
  /// If set, it first moves the rows' outliers to `room`, and returns their count. If they do not
  /// fit it returns nothing, and the rows are lost.
  std::optional<std::size_t> (*peel)(std::byte* rows, int64_t row_bytes, int64_t count,
                                     std::span<Outlier> room) = nullptr;
};

/// Winograd's F(2x2, 3x3) has 16 products for each tile of 4 pixels.
inline constexpr int64_t tile_products = 16;

/// For each product, a matrix of `count` tiles by the channels.
struct Tiles {
  std::int16_t* data;
  int64_t count;
  int64_t channels;

  /// An odd line keeps the matrices out of each other's cache sets.
  [[nodiscard]] int64_t matrix_pitch() const { return count * channels + 32; }
};

/// A row of a depthwise result, from a staged box of x.
struct DepthwiseRow {
  const float* x;
  int64_t pixel_step;
  std::span<const int64_t> taps;  ///< Their offsets in the box.
  const float* weights;           ///< [tap][block_filters]
  int64_t pixels;
  int64_t channels;
  float* sums;
};

struct Loops {
  /// Writes a row for each of those pixels. x points at the group's first channel.
  using Gather = void (*)(const Layer&, const std::uint8_t* x, Range pixels, std::byte* rows,
                          int64_t row_bytes);

  std::array<Gather, 2> im2col;  ///< For elements of 1 and 2 bytes.
  InnerProduct widening;         ///< In 16 bits, where no pair of products saturates.
  const InnerProduct* peeling;   ///< Faster where most of x is small. Null on most targets.

  /// `corners` are the 4x4 pixels under that tile.
  void (*transform_tile)(const std::uint8_t* const* corners, Coding, const Tiles&, int64_t tile);
  /// Tile t's rows become pixels 2t and 2t + 1, and the two that are 2 * tiles.count further on.
  /// The scratch has winograd_scratch_bytes().
  void (*multiply_tiles)(const Tiles&, const std::int8_t* panel, const std::int8_t* next_panel,
                         std::byte* scratch, float* sums);

  /// Less the zero point, for `pixels` of a line of x, which are `pitch` apart in the box.
  void (*stage)(const Layer&, const std::uint8_t* x, int64_t pixels, int64_t channels, float* box,
                int64_t pitch);
  void (*depthwise)(const DepthwiseRow&);

  /// Null on a target where the interpreter is as good.
  void (*requantize)(const Requantization&, const Requantization::Rows&);
};

inline int64_t winograd_scratch_bytes(int64_t tiles, int64_t channels) {
  return tile_products * (Int8Panels::width * (2 * channels + 4 * tiles) + 64);
}

/// For the SIMD target that is in use now.
const Loops& loops();

}  // namespace sailfin::impl::cpu::int8
