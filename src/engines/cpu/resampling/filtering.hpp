// What the kernel in filter.cpp needs to know about a resize with weights.
#pragma once

#include <vector>

#include "engines/cpu/resampling/tiles.hpp"
#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu {

/// The most lanes that any target has. Tables and buffers have that many to spare.
inline constexpr int64_t spare_lanes = 16;

/// An axis's taps, laid out for vectors of neighbouring results.
template <class W>
struct TapTable {
  using Number = std::conditional_t<sizeof(W) == 4, std::int32_t, int64_t>;

  TapTable(const ResampledAxis<sf::ResizeMap>& axis, bool is_backward);

  [[nodiscard]] Range sources(int64_t at) const {
    const auto i = static_cast<std::size_t>(at);
    return {firsts[i], firsts[i] + counts[i]};
  }
  [[nodiscard]] const W& weight(int64_t at, int64_t tap) const {
    return weights[static_cast<std::size_t>(tap * pitch + at)];
  }

  int64_t pitch;
  int64_t most_taps = 0;
  std::vector<Number> firsts;
  std::vector<Number> counts;
  std::vector<W> weights;
  std::vector<std::int32_t> tapped;  ///< The results that have any taps.
};

/// The order of the passes, the tiles, and each worker's buffers.
struct Filtering {
  Filtering(const Resize& operation, const Threads& threads);

  /// For columns, rows, and slices unless those are copied.
  template <class W>
  [[nodiscard]] std::vector<TapTable<W>> tabulate() const;
  [[nodiscard]] std::size_t table_bytes() const;

  const Resize* resize;
  ResampledAxes<sf::ResizeMap> axes;
  /// Rows of the source are filtered along columns first, and the last few are kept. Otherwise
  /// columns come last.
  bool keeps_rows;
  bool has_long_pixels;  ///< Each is several vectors of neighbours in the source.
  /// Most of x's columns are no result's taps, so passing through whole rows would be wasteful.
  bool is_sparse;
  bool is_mostly_zeros;  ///< The result, which is packed too.
  int64_t channels;      ///< In a tile, as are the columns.
  int64_t columns;
  Tiling tiles;
  int64_t source_room;  ///< Elements of a buffer for part of a row of the source,
  int64_t result_room;  ///< and of the result.
  int64_t worker_bytes;
};

inline constexpr int64_t kept_rows = 4;

}  // namespace sailfin::impl::cpu
