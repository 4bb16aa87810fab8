// For many taps, as where an image shrinks. A block first sums along rows and slices, with wide
// loads, into shared memory; then it sums what is left along columns.
#include "resampling/tables.cuh"

namespace sf {

/// Where results have this many taps they are few, and their loads alone would leave memory idle.
constexpr int staged_lookahead = 16;

/// Lanes are loaded together, and Stored are stored together. Batch: taps in flight.
template <class T, int Lanes, int Stored, int Batch, class Index>
SF_KERNEL(resample_threads,
          sizeof(Index) == 4 && sizeof(T) < 8 && sizeof(T) * Lanes == access_bytes ? 4 : 2)
void resize_staged(const FilterArguments a) {
  using W = Wide<T>;
  constexpr int pieces = staged_item_bytes(sizeof(T) * Lanes, Batch) / sizeof(T) / Lanes;
  constexpr int rows_at_once = staged_rows_at_once;
  const auto [inner, columns, rows, slices] = FilteredAxes<W, Index>{a};
  const FilterArguments::Staged& tile = a.staged;
  const auto chunk = static_cast<int>(tile.chunk.value);
  const auto items = static_cast<int>(tile.items.value);
  const int pitch = items * pieces * Lanes;
  W* const staged = reinterpret_cast<W*>(shared_memory());
  auto* const places = reinterpret_cast<StagedRow<Index>*>(staged + tile.rows * pitch);

  auto first_row = static_cast<Index>(block_index());
  const Index first_channel = peel(first_row, tile.chunks) * chunk;
  const Index first_column =
      peel(first_row, tile.column_tiles) * static_cast<Index>(tile.columns.value);
  first_row *= tile.rows;
  const auto row_count =
      static_cast<int>(least<Index>(tile.rows, static_cast<Index>(a.count) - first_row));
  const Index end_column =
      least(first_column + static_cast<Index>(tile.columns.value), columns.extent());

  await_earlier_kernels();
  // The source's part of a row, counted in columns of one chunk each.
  const Index begin = Index{columns.span(first_column).first} * chunk / Lanes * Lanes;
  const Index end = Index{columns.span(end_column - 1).end()} * chunk;
  for (int i = thread_index(); i < row_count; i += resample_threads) {
    Index rest = first_row + i;
    const Index row = peel(rest, rows.divider());
    const Index slice = peel(rest, slices.divider());
    const Offsets<Index> outer = outer_offsets(a, rest);
    const Span row_span = rows.span(row);
    const Span slice_span = slices.span(slice);
    places[i] = {outer.from + slices.first_offset(slice, slice_span) + row_span.first * rows.from(),
                 outer.to + slice * slices.to() + row * rows.to(),
                 static_cast<i32>(row),
                 static_cast<i32>(slice),
                 row_span.count,
                 slice_span.count};
  }
  barrier();

  SF_UNROLL_BY(1)
  for (int item = thread_index(); item < row_count * items; item += resample_threads) {
    int row = item;
    const int first_pack = peel(row, tile.items);
    const StagedRow<Index> place = places[row];
    Array<Index, pieces> offsets;
    Array<bool, pieces> is_wanted;
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      Index column = begin + (first_pack + i * items) * Lanes;
      is_wanted[i] = column < end;
      const Index channel = first_channel + peel(column, tile.chunk);
      is_wanted[i] &= channel < inner.extent();
      offsets[i] = place.from + column * columns.from() + channel * inner.from();
    }
    Array<W, pieces * Lanes> sums{};
    SF_UNROLL_BY(1)
    for (int depth = 0; depth < place.slice_taps; ++depth) {
      const W slice_weight = slices.weight(place.slice, depth);
      SF_UNROLL_BY(1)
      for (int first = 0; first < place.row_taps; first += Batch) {
        Array<Array<Pack<T, Lanes>, pieces>, Batch> packs;
        Array<W, Batch> weights;
        SF_UNROLL
        for (int k = 0; k < Batch; ++k) {
          const Index offset = depth * slices.from() + (first + k) * rows.from();
          SF_UNROLL
          for (int i = 0; i < pieces; ++i) {
            packs[k][i] = load_pack<Lanes>(static_cast<const T*>(a.from) + (offset + offsets[i]),
                                           is_wanted[i] && first + k < place.row_taps);
          }
          weights[k] = rows.weight(place.row, first + k);
        }
        if (is_wanted[0] && first + staged_lookahead + Batch <= place.row_taps) {
          SF_UNROLL
          for (int k = staged_lookahead; k < staged_lookahead + Batch; ++k) {
            prefetch(static_cast<const T*>(a.from) +
                     (depth * slices.from() + (first + k) * rows.from() + offsets[0]));
          }
        }
        SF_UNROLL
        for (int k = 0; k < Batch; ++k) {
          SF_UNROLL
          for (int i = 0; i < pieces; ++i)
            add_weighted(sums, i * Lanes, weights[k] * slice_weight, widen(packs[k][i]));
        }
      }
    }
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      store_pack(staged + row * pitch + (first_pack + i * items) * Lanes,
                 narrow<W>(part_of<Lanes>(sums, i * Lanes)));
    }
  }
  barrier();

  const int results = static_cast<int>(tile.columns.value * tile.chunk_packs.value) *
                      ((row_count + rows_at_once - 1) / rows_at_once);
  SF_UNROLL_BY(1)
  for (int item = thread_index(); item < results; item += resample_threads) {
    int row = item;
    const int lane = peel(row, tile.chunk_packs) * Stored;
    const Index column = first_column + peel(row, tile.columns);
    row *= rows_at_once;
    if (column >= end_column || first_channel + lane >= inner.extent()) continue;
    const Span span = columns.span(column);
    const W* values = staged + static_cast<int>(Index{span.first} * chunk - begin) + lane;
    Array<Array<W, Stored>, rows_at_once> sums{};
    SF_UNROLL_BY(2)
    for (int k = 0; k < span.count; ++k, values += chunk) {
      const W weight = columns.weight(column, k);
      SF_UNROLL
      for (int i = 0; i < rows_at_once; ++i) {
        const W* at = values + least(row + i, row_count - 1) * pitch;
        const auto words = *reinterpret_cast<const Words<W, Stored>*>(at);
        add_weighted(sums[i], 0, weight, bit_cast<Array<W, Stored>>(words));
      }
    }
    T* to = static_cast<T*>(a.to) + (column * columns.to() + (first_channel + lane) * inner.to());
    SF_UNROLL
    for (int i = 0; i < rows_at_once; ++i) {
      if (row + i < row_count) store_pack(to + places[row + i].to, narrow<T>(sums[i]));
    }
  }
}

}  // namespace sf
