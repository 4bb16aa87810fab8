#include "engines/cpu/convolution/row_addresses.hpp"

#include <algorithm>

namespace sailfin::impl::cpu {
namespace {

/// What the tiles of a row with that many results read.
int64_t row_length(const Layer& layer, int64_t pixels) {
  return (round_up(pixels, sliding_pixels) - 1) * layer.axes[2].stride + layer.axes[2].window;
}

/// Whether the source is too large to have stayed in a cache. Otherwise asking for it only costs.
bool is_distant(const Layer& layer) {
  return Box{{}, layer.source.extents}.pixels() * layer.source.channels > 1 << 20;
}

/// Without strides, dgrad is an fprop with reversed windows.
int64_t window_start(const Layer& layer, std::size_t axis, int64_t position) {
  const WindowAxis& along = layer.axes[axis - 1];
  return layer.backward ? position + along.pad_before - (along.window - 1) : along.start(position);
}

/// Calls visit(the position of its first pixel) for each row.
template <class Visit>
void for_each_row(const Box& box, const Visit& visit) {
  Four at = box.begin;
  for (at[0] = box.begin[0]; at[0] < box.begin[0] + box.size[0]; ++at[0]) {
    for (at[1] = box.begin[1]; at[1] < box.begin[1] + box.size[1]; ++at[1]) {
      for (at[2] = box.begin[2]; at[2] < box.begin[2] + box.size[2]; ++at[2]) visit(at);
    }
  }
}

template <class T>
T** list_row(T** list, const Grid<T>& grid, const Four& first, int64_t count) {
  int64_t offset = 0;
  for (std::size_t i = 0; i < first.size(); ++i)
    offset += (first[i] - grid.box.begin[i]) * grid.steps[i];
  T* const data = grid.data;
  const int64_t step = grid.steps[3];
  for (int64_t i = 0; i < count; ++i, offset += step) list[i] = data + offset;
  return list + count;
}

}  // namespace

template <class W>
RowAddresses<W>::RowAddresses(ScratchLayout& layout, const Layer& layer, const Box& largest) {
  const int64_t rows = largest.pixels() / std::max<int64_t>(largest.size[3], 1);
  int64_t source_rows = largest.size[0];
  for (const std::size_t i : {1, 2}) {
    const WindowAxis& axis = layer.axes[i - 1];
    source_rows *=
        std::min((largest.size[i] - 1) * axis.stride + axis.window, layer.source.extents[i]);
  }
  rows_ = layout.add<ResultRow<W>>(rows);
  results_ = layout.add<W*>(2 * rows * round_up(largest.size[3], sliding_pixels));
  sources_ = layout.add<const W*>(source_rows * row_length(layer, largest.size[3]));
}

template <class W>
ResultRows<W> RowAddresses<W>::list(std::byte* scratch, const Layer& layer, const Box& box,
                                    const Grid<const W>& source, const Grid<W>& result,
                                    const W* zeros, const std::optional<Grid<W>>& output) const {
  const Box met = layer.source_of(box);
  const int64_t length = row_length(layer, box.size[3]);
  const int64_t before =
      std::clamp<int64_t>(met.begin[3] - window_start(layer, 3, box.begin[3]), 0, length);
  const W** sources = sources_(scratch);
  for_each_row(met, [&](const Four& first) {
    const W** const end = list_row(std::fill_n(sources, before, zeros), source, first, met.size[3]);
    std::fill(end, sources += length, zeros);
  });

  const int64_t window = layer.axes[2].window;
  const std::array source_steps{met.size[2] * length, length};
  const std::array tap_steps{layer.axes[1].window * window, window};
  ResultRow<W>* row = rows_(scratch);
  W** results = results_(scratch);
  for_each_row(box, [&](const Four& first) {
    const auto add_list = [&](const Grid<W>& grid) {
      W** const end = list_row(results, grid, first, box.size[3]);
      W** const list = std::exchange(results, results + round_up(box.size[3], sliding_pixels));
      std::fill(end, results, end[-1]);
      return list;
    };
    int64_t offset = (first[0] - met.begin[0]) * met.size[1] * source_steps[0];
    int64_t tap = 0;
    std::array<int64_t, 2> live{};
    for (const std::size_t i : {0, 1}) {
      const int64_t start = window_start(layer, i + 1, first[i + 1]) - met.begin[i + 1];
      const int64_t skipped = std::max<int64_t>(-start, 0);
      live[i] = std::min(layer.axes[i].window, met.size[i + 1] - start) - skipped;
      offset += (start + skipped) * source_steps[i];
      tap += skipped * tap_steps[i];
    }
    if (live[0] <= 0 || live[1] <= 0) offset = tap = live[0] = live[1] = 0;
    W** const own = add_list(result);
    *row++ = {
        box.size[3], own,    output ? add_list(*output) : own, sources_(scratch) + offset, tap,
        live[0],     live[1]};
  });
  return {{rows_(scratch), row},
          layer.axes[2].stride,
          layer.taps,
          is_distant(layer) ? source.steps[2] : 0,
          source_steps,
          tap_steps,
          layer.backward != layer.flipped};
}

template class RowAddresses<float>;
template class RowAddresses<double>;

}  // namespace sailfin::impl::cpu
