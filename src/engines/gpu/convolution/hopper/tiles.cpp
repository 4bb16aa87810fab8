// Tiles, their costs, and tensor maps. The models' constants are fitted to timings on an H200.
#include "engines/gpu/convolution/hopper/tiles.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sailfin::impl::gpu {
namespace {

/// The narrowest width that wgmma is spelt out for, and that covers the columns in as few tiles as
/// `widest`.
int64_t even_width(int64_t columns, int64_t widest) {
  const int64_t each = ceil_div(columns, ceil_div(columns, widest));
  const int64_t width = each <= 16 ? 16 : round_up(each, 32);
  return width == 224 ? 256 : width;
}

int64_t upper_corner(const StreamAxis& axis, int64_t input) {
  return axis.corner + (axis.extent - 1) * axis.stride - (input - 1);
}

/// An axis of extent 1 has no stride, but a map wants one.
std::uint64_t stride_bytes(DType type, int64_t stride) {
  return static_cast<std::uint64_t>(std::max<int64_t>(stride * size_of(type), sf::granule_bytes));
}

}  // namespace

double Tile::cycles(int64_t depth, double copied_bytes, double loading, double waiting) const {
  constexpr double shared_bytes_per_cycle = 190;
  const auto multiplies = static_cast<double>(depth * warpgroups * slabs);
  const auto width = static_cast<double>(columns);
  const double shared = multiplies * 32 * (sf::slab_lines + width) + copied_bytes;
  // Limits that are near each other all count.
  double total = 0;
  for (const double each :
       {multiplies * width / 2, shared / shared_bytes_per_cycle, loading, waiting})
    total += each * each * each * each;
  return std::sqrt(std::sqrt(total));
}

double overlapped_cycles(const Steps& steps, double busy, double cached_bytes, double memory) {
  constexpr double cache_bytes_per_cycle = 72;
  double total = 0;
  for (const double each :
       {busy, steps.shared_out(cached_bytes / cache_bytes_per_cycle), 0.75 * memory})
    total += each * each * each;
  return std::cbrt(total);
}

double crowding_cycles(const GpuInfo& gpu, int64_t blocks, int64_t shared_bytes) {
  return 2 * blocks <= gpu.multiprocessors               ? 0
         : 2 * shared_bytes < gpu.shared_bytes_per_block ? 700
                                                         : 1300;
}

std::string variant_name(const Tile& tile, Teamwork teamwork) {
  constexpr auto words = std::to_array<std::string_view>({"", "multicast ", "split "});
  return text("{}{}x{}", words.at(static_cast<std::size_t>(teamwork)), tile.rows(), tile.columns);
}

bool is_wanted(const Tile& tile, Teamwork teamwork, std::string_view variant) {
  return variant.empty() || (variant_name(tile, teamwork) + ">").starts_with(variant);
}

int64_t resident_blocks(const GpuInfo& gpu, int64_t cluster) {
  // Multiprocessors come in pairs. A larger cluster stays within a group of about 16, and some
  // belong to none.
  if (cluster <= 2 || gpu.multiprocessors < 18) return gpu.multiprocessors / cluster * cluster;
  return gpu.multiprocessors * int64_t{10} / 11 * (16 / cluster) / 16 * cluster;
}

double requests_for_line(const Operand& tensor, int64_t channels, int64_t line_bytes) {
  const int64_t size = size_of(tensor.type);
  const int64_t used = std::min(line_bytes, round_up(channels * size, sf::granule_bytes));
  int64_t aligned = sf::line_bytes;
  for (const std::size_t axis : {0, 2, 3, 4}) {
    if (tensor.extents.at(axis) > 1) aligned = std::gcd(aligned, tensor.strides.at(axis) * size);
  }
  return 1 + static_cast<double>(round_up(used, aligned) - aligned) / sf::line_bytes;
}

std::optional<int64_t> matrix_pitch(const Operand& tensor) {
  const std::optional<int64_t> step = tensor.flat_step();
  if (tensor.plane() == 1) return tensor.strides[0];
  return step && (tensor.extents[0] == 1 || tensor.strides[0] == *step * tensor.plane())
             ? step
             : std::nullopt;
}

bool is_pointwise(const ConvTask& task) {
  return std::ranges::all_of(task.axes, [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.pad_before == 0 &&
           axis.input == axis.output;
  });
}

TensorMapSpec matrix_map(const Operand& tensor, int64_t rows, int64_t line_bytes) {
  return tiled_map(tensor.type, {tensor.extents[1], tensor.extents[0] * tensor.plane(), 1, 1},
                   {matrix_pitch(tensor).value_or(0), 0, 0},
                   {line_bytes / size_of(tensor.type), rows, 1, 1});
}

Tiles tiles_for(const ConvTask& task, int64_t columns) {
  const int64_t wide = even_width(columns, 256);
  const int64_t medium = even_width(columns, 128);
  const int64_t narrow = even_width(columns, 64);
  Tiles all{{3, 1, narrow}};
  // Three warpgroups have registers for 192 columns of one slab.
  if (medium <= 96) all.push_back({3, 2, medium});
  if (medium > 96 || (medium > narrow && wide == medium)) all.push_back({2, 2, medium});
  if (medium > narrow) all.push_back({3, 1, medium});
  // They spill a few, which unrounded sums are not worth.
  if (wide > medium && wide <= 192 && !task.keeps_sums) all.push_back({3, 1, wide});
  if (wide > medium) all.push_back({2, 1, wide});
  if (wide == 256 && columns % 192 == 0 && !task.is(ConvDirection::wgrad) && !task.keeps_sums)
    all.push_back({3, 1, 192});
  // Planes wait for memory whatever the tile, and other image sizes need the rest as well.
  if (task.planar) all = {{2, 1, wide}};
  for (Tile tile : Tiles{all}) {
    while (--tile.warpgroups >= tile.slabs) {
      const auto is_alike = [&](const Tile& other) {
        return other.rows() == tile.rows() && other.columns == tile.columns;
      };
      if (std::ranges::none_of(all, is_alike)) all.push_back(tile);
    }
  }
  return all;
}

bool fits_im2col(const Stream& stream, const Operand& tensor) {
  const auto& [rank, images, axes] = stream;
  const int64_t limit = int64_t{1} << (rank == 1 ? 15 : rank == 2 ? 7 : 4);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const StreamAxis& axis = axes[i];
    const int64_t upper = upper_corner(axis, tensor.extents[2 + i]);
    if (axis.stride > 8 || axis.reach >= 2 * limit || std::min(axis.corner, upper) < -limit ||
        std::max(axis.corner, upper) >= limit) {
      return false;
    }
  }
  return stream.pixels() < INT32_MAX - 1024 && tensor.extents[1] < 1 << 24;
}

TensorMapSpec tiled_map(DType type, std::initializer_list<int64_t> extents,
                        std::initializer_list<int64_t> strides,
                        std::initializer_list<int64_t> box) {
  TensorMapSpec spec{.element = type == DType::f32 ? TensorMapSpec::Element::tf32
                                                   : TensorMapSpec::Element::any_16_bits,
                     .rank = static_cast<unsigned>(extents.size())};
  std::ranges::copy(extents, spec.extents.begin());
  std::ranges::transform(strides, spec.stride_bytes.begin(),
                         [&](int64_t stride) { return stride_bytes(type, stride); });
  std::ranges::copy(box, spec.box.begin());
  return spec;
}

TensorMapSpec planar_map(const Operand& tensor) {
  return tiled_map(tensor.type, {tensor.plane(), tensor.extents[1], tensor.extents[0], 1},
                   {tensor.strides[1], tensor.strides[0], 0},
                   {sf::line_halves, sf::slab_lines, 1, 1});
}

Stream in_whole_slabs(Stream stream) {
  stream.axes[2].extent = round_up(stream.axes[2].extent, sf::slab_lines);
  return stream;
}

TensorMapSpec im2col_map(const Stream& stream, const Operand& tensor, int64_t pixels,
                         int64_t line_bytes) {
  TensorMapSpec spec =
      tiled_map(tensor.type, {tensor.extents[1]}, {}, {line_bytes / size_of(tensor.type)});
  spec.rank = static_cast<unsigned>(stream.rank + 2);
  spec.pixels = static_cast<std::uint32_t>(pixels);
  for (std::size_t i = 0; i + 1 < spec.rank; ++i) {
    const std::size_t axis = i + 2 < spec.rank ? 4 - i : 0;
    spec.extents.at(i + 1) = static_cast<std::uint64_t>(tensor.extents.at(axis));
    spec.stride_bytes.at(i) = stride_bytes(tensor.type, tensor.strides.at(axis));
    if (axis == 0) continue;
    const StreamAxis& walked = stream.axes.at(axis - 2);
    spec.steps.at(i + 1) = static_cast<std::uint32_t>(walked.stride);
    spec.lower_corner.at(i) = static_cast<int>(walked.corner);
    spec.upper_corner.at(i) = static_cast<int>(upper_corner(walked, tensor.extents.at(axis)));
  }
  return spec;
}

}  // namespace sailfin::impl::gpu
