// What the two Hopper kernels are made of.
#pragma once

#include "engines/gpu/convolution/pixel_gemm.hpp"
#include "engines/gpu/kernels/convolution/hopper/arguments.hpp"

namespace sailfin::impl::gpu {

/// Each warpgroup multiplies some slabs of rows by all of the columns.
struct Tile {
  int64_t warpgroups;
  int64_t slabs;
  int64_t columns;

  [[nodiscard]] int64_t rows() const { return warpgroups * slabs * sf::slab_lines; }
  [[nodiscard]] int64_t column_blocks() const { return ceil_div(columns, sf::line_halves); }
  [[nodiscard]] int64_t threads() const { return (warpgroups + 1) * sf::warpgroup_threads; }
  [[nodiscard]] std::string name() const { return text("{}x{}", rows(), columns); }

  /// For one line of every row, of which `depth` quarters hold channels, while TMA
  /// writes this many bytes. Narrow tiles wait for shared memory rather than the tensor cores.
  [[nodiscard]] double cycles(int64_t depth, double copied_bytes) const;
};

using Tiles = InlineVector<Tile, 6>;

/// The few that suit this many columns, so that a layer needs few compiles at any size.
Tiles tiles_for(Steps& steps, const ConvTask& task, int64_t columns, std::string_view variant);

/// Whether TMA can walk the tensor in that order.
bool fits_im2col(const Stream& stream, const Operand& tensor);

/// For loads of a line from each of `pixels`.
TensorMapSpec im2col_map(const Stream& stream, const Operand& tensor, int64_t pixels,
                         int64_t line_bytes = sf::line_bytes);

/// For a planar task. Its stream has whole slabs in each image, since a load stays within one.
TensorMapSpec planar_map(const Operand& tensor);
Stream in_whole_slabs(Stream stream);

/// A map that loads the tensor's type, with these extents and with strides in elements.
TensorMapSpec tiled_map(DType type, std::initializer_list<int64_t> extents,
                        std::initializer_list<int64_t> strides, std::initializer_list<int64_t> box);

}  // namespace sailfin::impl::gpu
