// For a few taps, as where an image grows. A thread keeps its columns' taps, and walks down a strip
// of rows. It filters each row of the source once, and keeps the last few in registers.
#include "resampling/tables.cuh"

namespace sf {

/// Rows of the source that are asked for ahead of their turn.
constexpr int walk_lookahead = 4;

/// Packed lanes share a column, and are loaded together. Deep: the slices have taps too.
template <class T, int Lanes, bool Packed, int Taps, bool Deep, class Index>
SF_KERNEL(walk_threads, Taps == 2 && sizeof(Index) == 4 && !Deep ? 5 : 2)
void resize_walk(const FilterArguments a) {
  using W = Wide<T>;
  constexpr int pieces = walk_pieces(Lanes, Packed);
  constexpr int size = pieces * Lanes;
  constexpr int width = Packed ? Lanes : 1;
  constexpr int places = size / width;
  const auto [inner, columns, rows, slices] = FilteredAxes<W, Index>{a};

  await_earlier_kernels();
  Index rest = static_cast<Index>(block_index()) * walk_threads + thread_index();
  if (rest >= static_cast<Index>(a.count)) return;
  const Index pack = peel(rest, a.walk.packs);
  // Neighbouring slices read the same lines, so they share a warp.
  Index slice = Deep ? peel(rest, slices.divider()) : 0;
  const int first_row = static_cast<int>(peel(rest, a.walk.strips)) * a.walk.strip;
  const int end_row = least(first_row + a.walk.strip, static_cast<int>(rows.extent()));
  if constexpr (!Deep) slice = peel(rest, slices.divider());
  const Offsets<Index> outer = outer_offsets(a, rest);
  const Span slice_span = Deep ? slices.span(slice) : Span{0, 1};
  const T* const source = static_cast<const T*>(a.from);
  const Index from = outer.from + slices.first_offset(slice, slice_span);
  Index to = outer.to + slice * slices.to() + first_row * rows.to();

  Array<HeldTaps<W, Index, Taps>, places> taps;
  Array<Index, pieces> to_offsets;
  Array<bool, pieces> is_stored;
  SF_UNROLL
  for (int i = 0; i < places; ++i) {
    const int piece = i * width / Lanes;
    Index column =
        (pack + piece * static_cast<Index>(a.walk.packs.value)) * Lanes + i * width % Lanes;
    const Index channel = peel(column, inner.divider());
    if (i * width % Lanes == 0) {
      is_stored[piece] = column < columns.extent();
      to_offsets[piece] = column * columns.to() + channel * inner.to();
    }
    if constexpr (pieces > 1) column = least(column, columns.extent() - 1);
    taps[i].read(columns, column,
                 [&](int at) { return at * columns.from() + channel * inner.from(); });
  }

  const Array<W, size> zeros = widen(splat<W, size>(0));
  const auto filter = [&](Index row) {
    Array<Array<Pack<T, width>, Taps>, places> packs;
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) {
      SF_UNROLL
      for (int i = 0; i < places; ++i)
        packs[i][k] = load_pack<width>(source + (row + taps[i].offsets[k]));
    }
    Array<W, size> sums{};
    SF_UNROLL
    for (int i = 0; i < places; ++i) {
      SF_UNROLL
      for (int k = 0; k < Taps; ++k) {
        const auto values = widen(packs[i][k]);
        if (taps[i].exist) add_weighted(sums, i * width, taps[i].weights[k], values);
      }
    }
    return sums;
  };
  const auto store = [&](const Array<W, size>& sums) {
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      if (pieces == 1 || is_stored[i])
        store_pack(static_cast<T*>(a.to) + (to + to_offsets[i]),
                   narrow<T>(part_of<Lanes>(sums, i * Lanes)));
    }
  };

  Span span = rows.span(first_row);
  const int source_end = rows.span(end_row - 1).end();
  const auto ask_for = [&](int row) {
    for (int k = 0; k < slice_span.count && row < source_end; ++k)
      prefetch(source + (from + k * slices.from() + row * rows.from() + taps[0].offsets[0]));
  };
  SF_UNROLL
  for (int i = 1; i < walk_lookahead; ++i) ask_for(span.first + i);

  // The filtered rows of the source from `top` on.
  Array<Array<W, size>, Taps> window{};
  int top = span.first - Taps;
  SF_UNROLL_BY(1)
  for (int row = first_row; row < end_row; ++row, to += rows.to()) {
    const Span own = span;
    span = rows.span(least(row + 1, end_row - 1));
    if (own.count == 0) {
      store(zeros);
      continue;
    }
    Array<W, Taps> row_weights;
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) row_weights[k] = rows.weight(row, k);

    SF_UNROLL_BY(1)
    for (top = most(top, own.first - Taps); top < own.first; ++top) {
      SF_UNROLL
      for (int k = 1; k < Taps; ++k) window[k - 1] = window[k];
      const int next = top + Taps;
      if (next >= source_end) continue;
      ask_for(next + walk_lookahead);
      if constexpr (Deep) {
        window[Taps - 1] = zeros;
        SF_UNROLL_BY(1)
        for (int k = 0; k < slice_span.count; ++k) {
          add_weighted(window[Taps - 1], 0, slices.weight(slice, k),
                       filter(from + k * slices.from() + next * rows.from()));
        }
      } else {
        window[Taps - 1] = filter(from + next * rows.from());
      }
    }

    Array<W, size> sums{};
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) {
      if (k == 0 || k < own.count) add_weighted(sums, 0, row_weights[k], window[k]);
    }
    store(sums);
  }
}

}  // namespace sf
