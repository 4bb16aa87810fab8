// Tiles, pixel streams and costs, which both Hopper kernels share.
#include <algorithm>

#include "engines/gpu/convolution/hopper.hpp"

namespace sailfin::impl::gpu {
namespace {

/// The narrowest width that wgmma.cuh has and that covers the columns in as few tiles as `widest`.
int64_t even_width(int64_t columns, int64_t widest) {
  const int64_t each = ceil_div(columns, ceil_div(columns, widest));
  const int64_t width = each <= 16 ? 16 : round_up(each, 32);
  return width == 224 ? 256 : width;
}

int64_t upper_corner(const StreamAxis& axis, int64_t input) {
  return axis.corner + (axis.extent - 1) * axis.stride - (input - 1);
}

}  // namespace

double Tile::cycles(int64_t depth, double copied_bytes) const {
  constexpr double shared_bytes_per_cycle = 128;
  constexpr double cache_bytes_per_cycle = 46;
  constexpr double handover_cycles = 290;
  const auto multiplies = static_cast<double>(depth * warpgroups * slabs);
  const auto width = static_cast<double>(columns);
  const double shared = multiplies * 32 * (sf::slab_lines + width) + copied_bytes;
  const double loading = copied_bytes / cache_bytes_per_cycle;
  // Even loads that keep up take power, and so clock speed.
  return std::max(
             {multiplies * width / 2, shared / shared_bytes_per_cycle, loading, handover_cycles}) +
         loading / 16;
}

Tiles tiles_for(int64_t columns, std::string_view variant) {
  const int64_t wide = even_width(columns, 256);
  const int64_t medium = even_width(columns, 128);
  const int64_t narrow = even_width(columns, 64);
  // Three warpgroups have registers for 192 columns of one slab.
  Tiles all{{2, 2, medium}, {3, 1, medium}, {2, 1, narrow}};
  if (medium <= 96) all.push_back({3, 2, medium});
  if (wide > medium && wide <= 192) all.push_back({3, 1, wide});
  if (wide > narrow) all.push_back({2, 1, wide});
  Tiles tiles;
  for (const Tile& tile : all) {
    if (variant.empty() || (tile.name() + ">").starts_with(variant)) tiles.push_back(tile);
  }
  return tiles;
}

double summing_cycles(int64_t bytes) { return 4000 + static_cast<double>(bytes) / 900; }

bool Stream::fits(const Operand& tensor) const {
  const int64_t limit = int64_t{1} << (rank == 1 ? 15 : rank == 2 ? 7 : 4);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const StreamAxis& axis = axes[i];
    const int64_t upper = upper_corner(axis, tensor.extents[2 + i]);
    if (axis.stride > 8 || axis.reach >= 2 * limit || std::min(axis.corner, upper) < -limit ||
        std::max(axis.corner, upper) >= limit) {
      return false;
    }
  }
  return pixels() < INT32_MAX - 1024 && tensor.extents[1] < 1 << 24;
}

int64_t Stream::pixels() const { return images * axes[0].extent * axes[1].extent * axes[2].extent; }

Stream Stream::with_halo() const {
  Stream longer = *this;
  longer.axes[2].extent += std::exchange(longer.axes[2].reach, 0);
  return longer;
}

sf::PixelStream Stream::arguments() const {
  sf::PixelStream stream{};
  stream.axes = rank;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    stream.extents[i] = divider(axes[i].extent);
    stream.corners[i] = static_cast<int>(axes[i].corner);
    stream.strides[i] = static_cast<int>(axes[i].stride);
  }
  return stream;
}

TensorMapSpec Stream::map(const Operand& tensor, int64_t pixels_each, int64_t line_bytes) const {
  TensorMapSpec spec{.rank = static_cast<unsigned>(rank + 2),
                     .box = {static_cast<std::uint32_t>(line_bytes / 2)},
                     .pixels = static_cast<std::uint32_t>(pixels_each)};
  spec.extents[0] = static_cast<std::uint64_t>(tensor.extents[1]);
  for (std::size_t i = 0; i + 1 < spec.rank; ++i) {
    const std::size_t axis = i + 2 < spec.rank ? 4 - i : 0;
    spec.extents.at(i + 1) = static_cast<std::uint64_t>(tensor.extents.at(axis));
    spec.stride_bytes.at(i) =
        static_cast<std::uint64_t>(2 * std::max(tensor.strides.at(axis), copy_granule));
    if (axis == 0) continue;
    const StreamAxis& walked = axes.at(axis - 2);
    spec.steps.at(i + 1) = static_cast<std::uint32_t>(walked.stride);
    spec.lower_corner.at(i) = static_cast<int>(walked.corner);
    spec.upper_corner.at(i) = static_cast<int>(upper_corner(walked, tensor.extents.at(axis)));
  }
  return spec;
}

}  // namespace sailfin::impl::gpu
