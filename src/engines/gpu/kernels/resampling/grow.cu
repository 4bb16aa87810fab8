// Walks as walk.cu does, where an image grows and that would gather single elements or sum slices.
// A team first copies all that its strip reads into shared memory, widened and summed along slices.
// After that it waits for no load, however long the queue of its own stores.
#include "resampling/tables.cuh"

namespace sf {

/// Loaded lanes of a dense row are loaded together, and Lanes are stored together. Every result has
/// a tap.
template <class T, int Loaded, int Lanes, int Taps, bool Deep>
SF_KERNEL(walk_threads, Taps == 2 ? 6 : 4)
void resize_grow(const FilterArguments a) {
  using Row = GrownRow<Taps>;
  const auto [inner, columns, rows, slices] = FilteredAxes<float, int>{a};
  const FilterArguments::Grow& tile = a.grow;
  const auto members = static_cast<int>(a.walk.packs.value);

  auto team = static_cast<int>(thread_index());
  const int member = peel(team, a.walk.packs);
  auto rest = static_cast<int>(block_index());
  const int first = peel(rest, tile.tiles) * members * Lanes;
  rest = rest * tile.teams + team;
  const bool is_busy = team < tile.teams && rest < a.count;
  const int first_row = peel(rest, a.walk.strips) * a.walk.strip;
  const int row_count = least(a.walk.strip, rows.extent() - first_row);
  const int slice = peel(rest, slices.divider());
  const Offsets<int> outer = outer_offsets(a, rest);
  const int length = columns.extent() * inner.extent();
  Row* const own_rows = reinterpret_cast<Row*>(shared_memory()) + team * a.walk.strip;
  char* const own_part = shared_memory() + tile.rows_bytes + team * tile.team_bytes;

  await_earlier_kernels();
  // The source's part, in elements of a row and in rows.
  const int begin =
      columns.span(divide(first, inner.divider())).first * inner.extent() / Loaded * Loaded;
  const int last_column = divide(least(first + members * Lanes, length) - 1, inner.divider());
  const int end = columns.span(last_column).end() * inner.extent();
  const int top = rows.span(first_row).first;
  const int height = is_busy ? rows.span(first_row + row_count - 1).end() - top : 0;

  constexpr int depth = Deep ? Taps : 1;
  constexpr int batch = depth > 2 ? 2 : 4;
  HeldTaps<float, int, depth> slice_taps{{slice * slices.from()}, {}, true};
  if constexpr (Deep) slice_taps.read(slices, slice, [&](int at) { return at * slices.from(); });
  const T* const source = static_cast<const T*>(a.from) + (outer.from + top * rows.from());
  // Items past the end repeat the last, which is quicker than a test.
  const int items = height * static_cast<int>(tile.items.value);
  SF_UNROLL_BY(1)
  for (int item = member; item < items; item += batch * members) {
    Array<Array<Pack<T, Loaded>, depth>, batch> packs;
    Array<float*, batch> places;
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      int row = least(item + i * members, items - 1);
      const int element = least(peel(row, tile.items), (end - 1 - begin) / Loaded) * Loaded;
      int offset = begin + element;
      if constexpr (Loaded == 1) {
        const int channel = peel(offset, inner.divider());
        offset = offset * columns.from() + channel * inner.from();
      }
      SF_UNROLL
      for (int k = 0; k < depth; ++k)
        packs[i][k] =
            load_pack<Loaded>(source + (offset + row * rows.from() + slice_taps.offsets[k]));
      places[i] =
          reinterpret_cast<float*>(own_part + row * tile.pitch_bytes + grown_bytes(element));
    }
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      Array<float, Loaded> sums = Deep ? Array<float, Loaded>{} : widen(packs[i][0]);
      SF_UNROLL
      for (int k = 0; k < (Deep ? depth : 0); ++k)
        add_weighted(sums, 0, slice_taps.weights[k], widen(packs[i][k]));
      SF_UNROLL
      for (int lane = 0; lane < Loaded; ++lane) places[i][lane] = sums[lane];
    }
  }
  SF_UNROLL_BY(1)
  for (int i = member; is_busy && i < row_count; i += members) {
    Row row{rows.span(first_row + i), {}};
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) row.weights[k] = rows.weight(first_row + i, k);
    own_rows[i] = row;
  }

  const int own_first = least(first + member * Lanes, length - Lanes);
  Array<HeldTaps<float, int, Taps>, Lanes> taps;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) {
    int column = own_first + i;
    const int channel = peel(column, inner.divider());
    taps[i].read(columns, column,
                 [&](int at) { return grown_bytes(at * inner.extent() + channel - begin); });
  }
  int column = own_first;
  const int channel = peel(column, inner.divider());
  T* to = static_cast<T*>(a.to) + (outer.to + slice * slices.to() + first_row * rows.to() +
                                   column * columns.to() + channel * inner.to());
  barrier();
  if (!is_busy || first + member * Lanes >= length) return;

  // The filtered rows of the source before `next`.
  Array<Array<float, Lanes>, Taps> window{};
  int next = 0;
  const char* line = own_part;
  SF_UNROLL_BY(1)
  for (int i = 0; i < row_count; ++i, to += rows.to()) {
    const Row row = own_rows[i];
    SF_UNROLL_BY(1)
    for (; next < row.span.first - top + Taps; ++next) {
      SF_UNROLL
      for (int k = 1; k < Taps; ++k) window[k - 1] = window[k];
      SF_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) {
        float sum = 0;
        SF_UNROLL
        for (int k = 0; k < Taps; ++k)
          sum = multiply_add(taps[lane].weights[k],
                             *reinterpret_cast<const float*>(line + taps[lane].offsets[k]), sum);
        window[Taps - 1][lane] = sum;
      }
      if (next + 1 < height) line += tile.pitch_bytes;
    }
    Array<float, Lanes> sums{};
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) {
      if (k == 0 || k < row.span.count) add_weighted(sums, 0, row.weights[k], window[k]);
    }
    store_pack(to, narrow<T>(sums));
  }
}

}  // namespace sf
