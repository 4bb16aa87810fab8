#include "engines/cpu/matrix/staging.hpp"

#include <algorithm>
#include <cstring>

namespace sailfin::impl::cpu::matrix {
namespace {

/// Up to this stride, it pays to transpose the pixels that a row skips too.
constexpr int64_t most_transposed_stride = 4;

/// Of a place's terms.
Range bytes_of(const Region& region) {
  const Image& image = *region.image;
  return {region.chunks.begin * line_bytes,
          std::min(region.chunks.end * line_bytes,
                   length(region.channels) * image.folded * image.element_bytes)};
}

class Stager {
 public:
  Stager(const Moves& moves, const Region& region, const Boxes& boxes, Lines<std::byte> to,
         std::byte* scratch)
      : moves_{moves},
        region_{region},
        image_{*region.image},
        across_{image_.axes[3]},
        boxes_{boxes},
        bytes_{bytes_of(region)},
        to_{to},
        scratch_{scratch} {}

  void run(int64_t lines) {
    for (int64_t plane = 0; plane < image_.planes(); ++plane) copy_plane(plane);
    pad_up_to(lines);
  }

 private:
  void copy_plane(int64_t plane) {
    const int64_t first_line = plane * boxes_.plane_lines;
    Four first{};
    std::array<Range, 4> inside;
    for (std::size_t i = first.size(); i-- > 0;) {
      const Image::Axis& axis = image_.axes[i];
      const int64_t planes = std::ssize(axis.origins);
      first[i] = region_.box.begin[i] * axis.stride + *(axis.origins.begin() + plane % planes);
      inside[i] = axis.places_inside(first[i], region_.box.size[i] + axis.halo);
      plane /= planes;
    }
    if (image_.folded > 1) inside[3] = {0, region_.box.size[3]};
    if (length(inside[3]) == 0) return;
    const auto offset = [&](std::size_t i, int64_t place) {
      return (first[i] + place * image_.axes[i].stride) * image_.axes[i].step;
    };
    const std::byte* const data = region_.data + region_.channels.begin * image_.channel_step;
    for (int64_t d = inside[0].begin; d < inside[0].end; ++d) {
      for (int64_t h = inside[1].begin; h < inside[1].end; ++h) {
        for (int64_t n = inside[2].begin; n < inside[2].end; ++n) {
          const std::byte* const row = data + offset(0, d) + offset(1, h) + offset(2, n);
          pad_up_to(first_line + boxes_.line_of({d, h, n, inside[3].begin}));
          if (image_.folded > 1)
            copy_windows(row, first[3], inside[3].end);
          else
            copy_row(row + offset(3, inside[3].begin), length(inside[3]));
          written_ += length(inside[3]);
        }
      }
    }
  }

  void pad_up_to(int64_t line) {
    if (line == written_) return;
    moves_.fill_pixels(image_.coding.zero, line - written_, length(region_.chunks),
                       to_.from(written_));
    written_ = line;
  }

  void copy_row(const std::byte* from, int64_t pixels) const {
    const int64_t size = image_.element_bytes;
    const int64_t step = across_.stride * across_.step;
    if (!image_.is_planar()) return copy_pixels(from + bytes_.begin, step, pixels);
    from += bytes_.begin / size * image_.channel_step;
    const Stride channels{length(bytes_) / size, image_.channel_step, size};
    if (across_.stride == 1 && length(bytes_) == line_bytes && image_.coding.flip == 0)
      return moves_.copy(size, from, to_.at(written_), channels, {pixels, step, line_bytes});
    const int64_t every = size > 1 && across_.stride <= most_transposed_stride ? across_.stride : 1;
    moves_.copy(size, from, scratch_, channels,
                {(pixels - 1) * every + 1, step / every, line_bytes});
    copy_pixels(scratch_, every * line_bytes, pixels);
  }

  /// From a padded copy of the row, in which each window is one run.
  void copy_windows(const std::byte* row, int64_t first, int64_t windows) const {
    const int64_t size = image_.element_bytes;
    const int64_t pixel_bytes = length(region_.channels) * size;
    const int64_t pixels = (windows - 1) * across_.stride + image_.folded;
    const int64_t begin = std::clamp<int64_t>(-first, 0, pixels);
    const int64_t end = std::clamp(across_.extent - first, begin, pixels);
    const auto padding = static_cast<std::byte>(image_.coding.zero ^ image_.coding.flip);
    std::fill(scratch_, scratch_ + begin * pixel_bytes, padding);
    std::fill(scratch_ + end * pixel_bytes, scratch_ + pixels * pixel_bytes, padding);
    if (begin < end) {
      const std::byte* const from = row + (first + begin) * across_.step;
      if (!image_.is_planar() && across_.step == pixel_bytes) {
        std::copy_n(from, (end - begin) * pixel_bytes, scratch_ + begin * pixel_bytes);
      } else {
        moves_.copy(size, from, scratch_ + begin * pixel_bytes,
                    {length(region_.channels), image_.channel_step, size},
                    {end - begin, across_.step, pixel_bytes});
      }
    }
    copy_pixels(scratch_ + bytes_.begin, across_.stride * pixel_bytes, windows);
  }

  void copy_pixels(const std::byte* from, int64_t step, int64_t pixels) const {
    moves_.copy_pixels(from, step, pixels, length(bytes_), image_.coding.flip, to_.from(written_));
  }

  const Moves& moves_;
  const Region& region_;
  const Image& image_;
  const Image::Axis& across_;
  const Boxes& boxes_;
  Range bytes_;
  Lines<std::byte> to_;
  std::byte* scratch_;
  int64_t written_ = 0;
};

}  // namespace

int64_t row_scratch_bytes(const Image& image, const Boxes& boxes) {
  const Image::Axis& across = image.axes[3];
  if (image.folded > 1) return (boxes.size[3] * across.stride + image.folded) * line_bytes / 2;
  if (!image.is_planar()) return 0;
  return (boxes.size[3] + across.halo) * std::min(across.stride, most_transposed_stride) *
         line_bytes;
}

void stage(const Moves& moves, const Region& region, const Boxes& boxes, int64_t lines,
           Lines<std::byte> to, std::byte* scratch) {
  if (!region.image->is_planar() || region.image->folded > 1)
    return Stager{moves, region, boxes, to, scratch}.run(lines);
  for (int64_t i = 0; i < length(region.chunks); ++i) {
    Region one = region;
    one.chunks = {region.chunks.begin + i, region.chunks.begin + i + 1};
    Stager{moves, one, boxes, to.from(0, i), scratch}.run(lines);
  }
}

std::optional<Lines<const std::byte>> in_place(const Region& region) {
  const Image& image = *region.image;
  const Range bytes = bytes_of(region);
  if (image.is_planar() || image.folded > 1 || image.coding.flip != 0 ||
      length(bytes) % line_bytes != 0 || region.box.size[3] % block_side != 0)
    return std::nullopt;
  int64_t offset = region.channels.begin * image.channel_step + bytes.begin;
  for (std::size_t i = 0; i < image.axes.size(); ++i) {
    const Image::Axis& axis = image.axes[i];
    const int64_t places = region.box.size[i];
    const int64_t first = region.box.begin[i] * axis.stride + axis.origins[0];
    if (axis.halo > 0 || axis.origins.size() > 1 || (i < 3 && places > 1) ||
        length(axis.places_inside(first, places)) < places)
      return std::nullopt;
    offset += first * axis.step;
  }
  return Lines<const std::byte>{region.data + offset, image.axes[3].stride * image.axes[3].step};
}

void store(const Moves& moves, const Instructions& instructions, const float* sums, DType type,
           std::byte* to, Stride rows, Stride columns) {
  if (type == DType::f32) return moves.copy(4, sums, to, rows, columns);
  const int64_t pitch = rows.from / 4;
  if (columns.to == 2) {
    return instructions.narrow({sums, pitch, reinterpret_cast<std::uint16_t*>(to), rows.to / 2,
                                rows.count, columns.count});
  }
  constexpr int64_t width = 2 * block_side;
  alignas(line_bytes) std::array<std::uint16_t, block_side * width> narrow;
  for (int64_t row = 0; row < rows.count; row += block_side) {
    const int64_t count = std::min(block_side, rows.count - row);
    instructions.narrow({sums + row * pitch, pitch, narrow.data(), width, count, columns.count});
    moves.copy(2, narrow.data(), to + row * rows.to, {count, 2 * width, rows.to},
               {columns.count, 2, columns.to});
  }
}

}  // namespace sailfin::impl::cpu::matrix
