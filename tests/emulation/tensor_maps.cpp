#include "emulation/tensor_maps.hpp"

#include <algorithm>
#include <cstring>

#include "emulation/scheduler.hpp"

namespace sailfin::testing {
namespace {

using impl::TensorMapSpec;
using impl::text;
using sf::host::TensorPlace;
using Point = std::array<std::int64_t, 5>;

/// A TensorMapSpec and its tensor, in the room that a map has.
struct Map {
  static constexpr std::uint32_t encoded = 0x7E450A9;

  char* tensor;
  Point extents;
  std::array<std::int64_t, 4> stride_bytes;
  std::uint32_t mark;
  std::array<std::uint16_t, 5> box;
  std::array<std::int16_t, 3> lower;
  std::array<std::int16_t, 3> upper;
  std::uint16_t pixels;
  std::array<std::uint8_t, 5> steps;
  std::uint8_t rank;
  std::uint8_t element_bytes;
  bool rounds_to_tf32;

  /// Along a spatial axis of an im2col map, which count from 1.
  [[nodiscard]] std::int64_t first(unsigned axis) const { return lower.at(axis - 1); }
  [[nodiscard]] std::int64_t last(unsigned axis) const {
    return extents.at(axis) - 1 + upper.at(axis - 1);
  }
};
static_assert(sizeof(Map) <= impl::tensor_map_bytes);

/// Of each corner and each offset of an im2col map.
int corner_bits(unsigned rank) { return rank == 3 ? 16 : rank == 4 ? 8 : 5; }

template <class To>
To checked(const char* what, auto number, std::int64_t least, std::int64_t most,
           std::int64_t multiple = 1) {
  const auto value = static_cast<std::int64_t>(number);
  if (value < least || value > most || value % multiple != 0) {
    impl::fail(Status::execution_failed,
               "a tensor map's {} is {}; expected {} to {} in steps of {}", what, value, least,
               most, multiple);
  }
  return static_cast<To>(value);
}

Transfer::Line line_at(const Map& map, const Point& at) {
  const std::int64_t begin = std::max<std::int64_t>(-at[0], 0);
  const std::int64_t end = std::min<std::int64_t>(map.extents[0] - at[0], map.box[0]);
  if (begin >= end) return {};
  std::int64_t offset = (at[0] + begin) * map.element_bytes;
  for (unsigned axis = 1; axis < map.rank; ++axis) {
    if (at.at(axis) < 0 || at.at(axis) >= map.extents.at(axis)) return {};
    offset += at.at(axis) * map.stride_bytes.at(axis - 1);
  }
  return {map.tensor + offset, static_cast<unsigned>(begin * map.element_bytes),
          static_cast<unsigned>(end * map.element_bytes)};
}

std::vector<Transfer::Line> box_lines(const Map& map, const Point& corner) {
  std::vector<Transfer::Line> lines;
  for (Point at = corner;;) {
    lines.push_back(line_at(map, at));
    unsigned axis = 1;
    for (; axis < map.rank; ++axis) {
      at.at(axis) += map.steps.at(axis);
      if (at.at(axis) < corner.at(axis) + map.box.at(axis)) break;
      at.at(axis) = corner.at(axis);
    }
    if (axis == map.rank) return lines;
  }
}

std::vector<Transfer::Line> im2col_lines(const Map& map, Point at, const TensorPlace& place) {
  const unsigned images = map.rank - 1;
  Point offsets{};
  for (unsigned axis = 1; axis < images; ++axis) {
    offsets.at(axis) = place.offsets[axis - 1];
    if (offsets.at(axis) >> corner_bits(map.rank) != 0)
      throw Fault{text("has the im2col offset {} at rank {}", offsets.at(axis), +map.rank)};
    if (at.at(axis) < map.first(axis) || at.at(axis) > map.last(axis)) {
      throw Fault{text("starts at {} on axis {}, outside the corners {} and {}", at.at(axis), axis,
                       map.first(axis), map.last(axis))};
    }
  }
  std::vector<Transfer::Line> lines(map.pixels);
  for (Transfer::Line& line : lines) {
    Point tap{};
    std::ranges::transform(at, offsets, tap.begin(), std::plus{});
    line = line_at(map, tap);
    for (unsigned axis = 1;; ++axis) {
      at.at(axis) += map.steps.at(axis);
      if (axis == images || at.at(axis) <= map.last(axis)) break;
      at.at(axis) = map.first(axis);
    }
  }
  return lines;
}

}  // namespace

void encode_map(const TensorMapSpec& spec, void* tensor, void* map) {
  const bool is_im2col = spec.pixels != 0;
  const auto address = [](void* of) { return reinterpret_cast<std::uintptr_t>(of); };
  checked<int>("own address", address(map), 0, INT64_MAX, impl::tensor_map_alignment);
  checked<int>("tensor's address", address(tensor), 0, INT64_MAX, 16);
  // The driver takes shorter lines too, but then they would not be as long as the swizzle's span.
  checked<int>("line's size", spec.box[0] * spec.element_bytes(), 64, 128, 64);
  Map m{};
  m.mark = Map::encoded;
  m.tensor = static_cast<char*>(tensor);
  m.element_bytes = static_cast<std::uint8_t>(spec.element_bytes());
  m.rounds_to_tf32 = spec.element == TensorMapSpec::Element::tf32;
  m.rank = checked<std::uint8_t>("rank", spec.rank, is_im2col ? 3 : 1, 5);
  m.pixels = checked<std::uint16_t>("count of pixels", spec.pixels, 0, 1024);
  for (unsigned i = 0; i < m.rank; ++i) {
    m.extents.at(i) = checked<std::int64_t>("extent", spec.extents.at(i), 1, 1LL << 32);
    m.steps.at(i) = checked<std::uint8_t>("element stride", spec.steps.at(i), 1, 8);
    if (i == 0 || !is_im2col) m.box.at(i) = checked<std::uint16_t>("box", spec.box.at(i), 1, 256);
    if (i == 0) continue;
    m.stride_bytes.at(i - 1) =
        checked<std::int64_t>("stride", spec.stride_bytes.at(i - 1), 0, (1LL << 40) - 16, 16);
    if (!is_im2col || i + 1 == m.rank) continue;
    const int limit = 1 << (corner_bits(m.rank) - 1);
    m.lower.at(i - 1) =
        checked<std::int16_t>("lower corner", spec.lower_corner.at(i - 1), -limit, limit - 1);
    m.upper.at(i - 1) =
        checked<std::int16_t>("upper corner", spec.upper_corner.at(i - 1), -limit, limit - 1);
    checked<int>("distance between corners", m.last(i) - m.first(i), 0, INT64_MAX);
  }
  std::memcpy(map, &m, sizeof m);
}

Transfer transfer_for(const TensorPlace& place) {
  Map map{};
  std::memcpy(&map, place.map, sizeof map);
  if (map.mark != Map::encoded) throw Fault{"uses a tensor map that was never encoded"};
  if (place.rank != map.rank || place.is_im2col != (map.pixels != 0))
    throw Fault{"uses a tensor map of another rank or mode"};
  Point at{};
  std::ranges::copy(place.at, at.begin());
  if (at[0] * map.element_bytes % 16 != 0)
    throw Fault{text("starts a line at element {}, which is not aligned to 16 bytes", at[0])};
  const unsigned line_bytes = unsigned{map.box[0]} * map.element_bytes;
  return {.line_bytes = line_bytes,
          .swizzle = line_bytes,
          .rounds_to_tf32 = map.rounds_to_tf32,
          .lines = place.is_im2col ? im2col_lines(map, at, place) : box_lines(map, at)};
}

}  // namespace sailfin::testing
