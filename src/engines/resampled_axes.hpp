// A resize or a padding as kernels walk it: in the order of the result's memory.
#pragma once

#include <array>

#include "engines/taps.hpp"
#include "ops/padding.hpp"
#include "ops/resize.hpp"

namespace sailfin::impl {

template <class Map>
struct ResampledAxis {
  int64_t extent = 1;  ///< The result's.
  int64_t source_extent = 1;
  int64_t to = 0;    ///< The result's stride,
  int64_t from = 0;  ///< and the source's.
  bool is_copied = true;
  Map map = Map::copying(1);
};

/// The innermost first, with copied neighbours merged. Any of the first four may have extent 1.
template <class Map>
using ResampledAxes = InlineVector<ResampledAxis<Map>, max_rank + 2>;

enum AxisRole : std::uint8_t {
  inner_axis,  ///< It is copied, as channels are in a channels-last image.
  column_axis,
  row_axis,
  slice_axis,
};

/// Where it only moves elements, maps lead from the result to the source in either direction.
ResampledAxes<sf::PadMap> resampled_axes(const Padding& padding);
ResampledAxes<sf::ResizeMap> resampled_axes(const Resize& resize);

/// For kernels that weigh taps. Only columns, rows and slices are resized; columns and rows have
/// tables of taps, and slices too unless they are copied.
ResampledAxes<sf::ResizeMap> filtered_axes(const Resize& resize);

/// What the result reads along the axis: taps forward, and readers backward.
inline sf::Span sources(const sf::ResizeMap& map, bool is_backward, int64_t at) {
  return is_backward ? map.readers(static_cast<sf::i32>(at)) : map.taps(static_cast<sf::i32>(at));
}

/// At most how far the sources of that many neighbouring results spread.
int64_t most_sources(const sf::ResizeMap& map, bool is_backward, int64_t results = 1);

/// The operation's value in its type, over and over.
std::array<std::byte, 8> value_bytes(const Resampling& operation);

}  // namespace sailfin::impl
