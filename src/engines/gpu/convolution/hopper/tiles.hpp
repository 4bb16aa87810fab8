// What the two Hopper kernels are made of.
#pragma once

#include "engines/gpu/convolution/pixel_gemm.hpp"
#include "engines/gpu/kernels/convolution/hopper/arguments.hpp"

namespace sailfin::impl::gpu {

/// Each warpgroup multiplies some slabs of rows by all of the columns. A kernel can be launched
/// with fewer warpgroups, so smaller tiles need no further compile.
struct Tile {
  int64_t warpgroups;
  int64_t slabs;
  int64_t columns;
  int64_t kernel_warpgroups = warpgroups;

  [[nodiscard]] int64_t rows() const { return warpgroups * slabs * sf::slab_lines; }
  [[nodiscard]] int64_t column_blocks() const { return ceil_div(columns, sf::line_halves); }
  [[nodiscard]] int64_t threads() const { return (warpgroups + 1) * sf::warpgroup_threads; }

  /// Whether a multiprocessor has registers for two blocks.
  [[nodiscard]] bool is_light() const { return warpgroups * slabs == 1 && columns <= 128; }

  /// For `depth` quarters of a line of every row, while TMA writes so many bytes, and while other
  /// things take so long. Narrow tiles wait for shared memory rather than the tensor cores.
  [[nodiscard]] double cycles(int64_t depth, double copied_bytes, double loading,
                              double waiting) const;
};

/// What the blocks of a cluster do together.
enum class Teamwork : std::uint8_t { none, multicast, split };

std::string variant_name(const Tile& tile, Teamwork teamwork);

/// Whether its name starts with that.
bool is_wanted(const Tile& tile, Teamwork teamwork, std::string_view variant);

/// For a kernel that is busy so long, reads so much from the cache, and needs memory so long.
double overlapped_cycles(const Steps& steps, double busy, double cached_bytes, double memory);

/// The next kernel gets ready while this one runs, if its blocks find room. If not, it loses this.
double crowding_cycles(const GpuInfo& gpu, int64_t blocks, int64_t shared_bytes);

/// How many blocks run at once, in clusters of that size.
int64_t resident_blocks(const GpuInfo& gpu, int64_t cluster);

using Tiles = InlineVector<Tile, 16>;

/// The few that suit this many columns, so that a layer needs few compiles at any size.
Tiles tiles_for(const ConvTask& task, int64_t columns);

/// TMA's time goes by the lines of the cache that it touches. This is for a line of the tensor.
double requests_for_line(const Operand& tensor, int64_t channels, int64_t line_bytes);

/// If its pixels are evenly spaced over all images, their step.
std::optional<int64_t> matrix_pitch(const Operand& tensor);
/// Whether the window is one tap that meets every pixel.
bool is_pointwise(const ConvTask& task);
/// For loads of a line from each of so many rows of such a tensor.
TensorMapSpec matrix_map(const Operand& tensor, int64_t rows, int64_t line_bytes);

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
