#include "engines/cpu/resampling/filtering.hpp"

namespace sailfin::impl::cpu {
namespace {

/// Elements in the longer of a tile's two rows, so that its buffers stay in the second cache.
constexpr int64_t row_room = 16384;
constexpr int64_t most_channels = 2048;
constexpr int64_t most_planes = 32;

/// Where a row would not fill a vector, one spans planes instead.
ResampledAxes<sf::ResizeMap> choose_axes(const Resize& resize) {
  ResampledAxes<sf::ResizeMap> axes = filtered_axes(resize);
  const int64_t width = std::max(axes[column_axis].extent, axes[column_axis].source_extent);
  if (axes[inner_axis].extent == 1 && width <= 8 && axes[slice_axis].is_copied &&
      axes[slice_axis].extent >= spare_lanes)
    std::swap(axes[inner_axis], axes[slice_axis]);
  return axes;
}

int64_t choose_columns(const ResampledAxis<sf::ResizeMap>& axis, int64_t channels) {
  const int64_t shrinkage = ceil_div(axis.source_extent, axis.extent);
  return std::min(std::max<int64_t>(row_room / channels / shrinkage, 8), axis.extent);
}

/// Rows are cheap to pass through where a pixel is less than a vector.
bool skips_most(const ResampledAxes<sf::ResizeMap>& axes) {
  const sf::ResizeMap& map = axes[column_axis].map;
  const int64_t least = axes[inner_axis].extent >= spare_lanes ? 3 : 12;
  return map.input / least >= map.output * most_sources(map, false);
}

bool is_packed(const ResampledAxes<sf::ResizeMap>& axes) {
  int64_t step = 1;
  return std::ranges::all_of(axes, [&](const auto& axis) {
    return axis.extent == 1 || axis.to == std::exchange(step, step * axis.extent);
  });
}

double values_each(const Resize& resize) {
  return 2 + 2 * static_cast<double>(resize.source().elements()) /
                 static_cast<double>(resize.result().elements());
}

std::size_t table_count(const ResampledAxes<sf::ResizeMap>& axes) {
  return axes[slice_axis].is_copied ? 2 : 3;
}

}  // namespace

template <class W>
TapTable<W>::TapTable(const ResampledAxis<sf::ResizeMap>& axis, bool is_backward)
    : pitch{axis.extent + spare_lanes},
      firsts(static_cast<std::size_t>(pitch)),
      counts(firsts.size()),
      weights(firsts.size() * static_cast<std::size_t>(most_sources(axis.map, is_backward))) {
  for (sf::i32 at = 0; at < axis.extent; ++at) {
    const auto [first, count] = impl::sources(axis.map, is_backward, at);
    firsts[static_cast<std::size_t>(at)] = first;
    counts[static_cast<std::size_t>(at)] = count;
    most_taps = std::max<int64_t>(most_taps, count);
    if (count > 0) tapped.push_back(at);
    for (sf::i32 k = 0; k < count; ++k) {
      weights.at(static_cast<std::size_t>(k * pitch + at)) = static_cast<W>(
          is_backward ? axis.map.weight(first + k, at) : axis.map.weight(at, first + k));
    }
  }
}

Filtering::Filtering(const Resize& operation, const Threads& threads)
    : resize{&operation},
      axes{choose_axes(operation)},
      keeps_rows{axes[row_axis].extent > axes[row_axis].source_extent &&
                 most_sources(axes[row_axis].map, operation.is_backward) <= kept_rows},
      has_long_pixels{axes[inner_axis].extent >= 2 * spare_lanes && axes[inner_axis].from == 1},
      is_sparse{skips_most(axes)},
      is_mostly_zeros{is_sparse && operation.is_backward && is_packed(axes)},
      channels{even_part(axes[inner_axis].extent,
                         axes[inner_axis].to == 1 ? most_channels : most_planes, 1)},
      columns{choose_columns(axes[column_axis], channels)},
      tiles{tiles_of(axes, threads, columns, channels, values_each(operation))},
      source_room{
          round_up(most_sources(axes[column_axis].map, operation.is_backward, columns) * channels +
                       2 * spare_lanes,
                   spare_lanes)},
      result_room{round_up(columns * channels + spare_lanes, spare_lanes)},
      worker_bytes{(source_room + (keeps_rows ? kept_rows : 1) * result_room) *
                   size_of(wide_type(operation.type()))} {}

template <class W>
std::vector<TapTable<W>> Filtering::tabulate() const {
  std::vector<TapTable<W>> tables;
  tables.reserve(table_count(axes));
  for (std::size_t i = 0; i < table_count(axes); ++i)
    tables.emplace_back(axes[column_axis + i], resize->is_backward);
  return tables;
}

std::size_t Filtering::table_bytes() const {
  int64_t numbers = 0;
  for (std::size_t i = column_axis; i < column_axis + table_count(axes); ++i)
    numbers +=
        (axes[i].extent + spare_lanes) * (3 + most_sources(axes[i].map, resize->is_backward));
  return static_cast<std::size_t>(numbers) *
         static_cast<std::size_t>(size_of(wide_type(resize->type())));
}

template std::vector<TapTable<float>> Filtering::tabulate() const;
template std::vector<TapTable<double>> Filtering::tabulate() const;

}  // namespace sailfin::impl::cpu
