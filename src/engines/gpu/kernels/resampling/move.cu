// Kernels without weights: padding and nearest resize, and the gradient of padding. A thread keeps
// its columns, and a block works out its rows once, in shared memory.
#include "pack.cuh"
#include "resampling/arguments.hpp"

namespace sf {

/// An offset that no element has.
template <class Index>
constexpr Index absent = static_cast<Index>(u64{1} << (8 * sizeof(Index) - 1));

template <class Index>
struct alignas(2 * sizeof(Index)) RowOffsets {
  Index from;
  Index to;
};

/// A thread's place in its block's tile.
template <class Index>
struct MovePlace {
  template <class Map>
  SF_DEVICE MovePlace(const MoveArguments<Map>& a, int batch)
      : tile_rows{a.rounds * batch * a.stacks * a.group},
        first_row{static_cast<Index>(block_index())},
        stack{static_cast<int>(thread_index())} {
    pack = peel(first_row, a.tiles) * static_cast<Index>(a.packs.value) + peel(stack, a.packs);
    first_row *= tile_rows;
    is_busy = stack < a.stacks && pack < static_cast<Index>(a.row_packs);
  }

  int tile_rows;
  Index first_row;
  int stack;
  Index pack;
  bool is_busy;
};

template <bool Fills, class Index, class Map>
SF_DEVICE RowOffsets<Index> moved_row(const MoveArguments<Map>& a, Index row) {
  if (row >= static_cast<Index>(a.rows)) return {Fills ? absent<Index> : 0, absent<Index>};
  RowOffsets<Index> offsets{};
  bool has_source = true;
  SF_UNROLL_BY(1)
  for (int i = 2; i < a.axis_count; ++i) {
    const Index at = peel(row, a.axes[i].extent);
    const Index source = a.maps[i].source(at);
    has_source &= source != no_source;
    offsets.from += source * static_cast<Index>(a.axes[i].from);
    offsets.to += at * static_cast<Index>(a.axes[i].to);
  }
  return {has_source ? offsets.from : absent<Index>, offsets.to};
}

/// A unit is an element, or several of the inner axis. Lanes are gathered one by one, and stored
/// together; they may straddle two rows, so that rows of any length are stored in aligned packs.
/// Fills: some results have no source.
template <class Unit, int Lanes, bool Straddles, bool Fills, class Index, class Map>
SF_KERNEL(resample_threads,
          sizeof(Index) == 8 ? 2 : (Straddles || (Lanes > 1 && sizeof(Unit) > 2) ? 3 : 4))
void move(const MoveArguments<Map> a) {
  const MovePlace<Index> place{a, move_batch};
  auto* rows = reinterpret_cast<RowOffsets<Index>*>(shared_memory());
  for (int i = thread_index(); i < place.tile_rows; i += block_threads())
    rows[i] = moved_row<Fills>(a, place.first_row + i);

  Index row_in_group = place.is_busy ? place.pack * Lanes : 0;
  const Index start = peel(row_in_group, a.length);
  const auto length = static_cast<Index>(a.length.value);
  Array<Index, Lanes> offsets;
  Index to_offset = 0;
  SF_UNROLL
  for (int lane = 0; lane < Lanes; ++lane) {
    Index column = start + lane - (Straddles && start + lane >= length ? length : 0);
    const Index inner = peel(column, a.axes[0].extent);
    const Index source = a.maps[1].source(column);
    offsets[lane] = Fills && source == no_source ? absent<Index>
                                                 : source * static_cast<Index>(a.axes[1].from) +
                                                       inner * static_cast<Index>(a.axes[0].from);
    if (lane == 0)
      to_offset =
          column * static_cast<Index>(a.axes[1].to) + inner * static_cast<Index>(a.axes[0].to);
  }
  const Unit value = bit_cast<Array<Unit, 16 / sizeof(Unit)>>(Array<u64, 2>{a.value, a.value})[0];
  barrier();
  await_earlier_kernels();
  if (!place.is_busy) return;

  const int row_step = a.stacks * a.group;
  const int next = Straddles && start + Lanes > length ? 1 : 0;
  const RowOffsets<Index>* row = rows + place.stack * a.group + row_in_group;
  SF_UNROLL_BY(1)
  for (int round = 0; round < a.rounds; ++round, row += move_batch * row_step) {
    Array<Pack<Unit, Lanes>, move_batch> packs;
    SF_UNROLL
    for (int i = 0; i < move_batch; ++i) {
      const Index own = row[i * row_step].from;
      const Index below = row[i * row_step + next].from;
      SF_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) {
        const Index base = Straddles && start + lane >= length ? below : own;
        packs[i][lane] = value;
        if (!Fills || (base != absent<Index> && offsets[lane] != absent<Index>))
          packs[i][lane] = read_only(static_cast<const Unit*>(a.from) + (base + offsets[lane]));
      }
    }
    SF_UNROLL
    for (int i = 0; i < move_batch; ++i) {
      const Index to = row[i * row_step].to;
      if (to != absent<Index>) store_pack(static_cast<Unit*>(a.to) + (to + to_offset), packs[i]);
    }
  }
}

/// Finds the row of dy that is one term of a row of dx. Returns whether further terms follow.
template <class Index>
SF_DEVICE bool find_term(const MoveArguments<PadMap>& a, Index row, Index term,
                         RowOffsets<Index>& offsets) {
  offsets = {absent<Index>, absent<Index>};
  if (row >= static_cast<Index>(a.rows)) return false;
  RowOffsets<Index> found{};
  Index terms = 1;
  Index rest = term;
  SF_UNROLL_BY(1)
  for (int i = 2; i < a.axis_count; ++i) {
    const Index at = peel(row, a.axes[i].extent);
    const Copies<Index> copies = a.maps[i].copies(at);
    const Index carried = copies.count > 1 && rest > 0 ? rest / copies.count : rest;
    found.from += copies[rest - carried * copies.count] * static_cast<Index>(a.axes[i].from);
    found.to += at * static_cast<Index>(a.axes[i].to);
    terms *= copies.count;
    rest = carried;
  }
  offsets = {term < terms ? found.from : absent<Index>, found.to};
  return term + 1 < terms;
}

/// Sums each element's copies. Packed lanes share a column, and are loaded together.
template <class T, int Lanes, bool Packed, class Index>
SF_KERNEL(resample_threads, sizeof(Index) == 4 && sizeof(T) < 8 ? 3 : 2)
void fold(const MoveArguments<PadMap> a) {
  constexpr int batch = fold_batch(Lanes);
  constexpr int width = Packed ? Lanes : 1;
  const MovePlace<Index> place{a, batch};
  auto* rows = reinterpret_cast<RowOffsets<Index>*>(shared_memory());
  const RowOffsets<Index>* row = rows + place.stack;
  Array<Array<Wide<T>, Lanes>, batch> sums{};
  await_earlier_kernels();

  for (Index term = 0;; ++term) {
    bool goes_on = false;
    for (int i = thread_index(); i < place.tile_rows; i += block_threads())
      goes_on |= find_term(a, place.first_row + i, term, rows[i]);
    goes_on = barrier_any(goes_on);

    // A row without this term reads the first instead, which is quicker than a test.
    Array<Index, batch> bases;
    Array<bool, batch> is_term;
    bool has_term = false;
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      bases[i] = place.is_busy ? row[i * a.stacks].from : absent<Index>;
      is_term[i] = bases[i] != absent<Index>;
      has_term |= is_term[i];
      if (!is_term[i]) bases[i] = 0;
    }
    SF_UNROLL
    for (int lane = 0; lane < Lanes; lane += width) {
      if (!has_term) break;
      Index column = place.pack * Lanes + lane;
      const Index inner = peel(column, a.axes[0].extent) * static_cast<Index>(a.axes[0].from);
      const Copies<Index> copies = a.maps[1].copies(column);
      SF_UNROLL_BY(1)
      for (Index k = 0; k < copies.count; ++k) {
        const Index offset = copies[k] * static_cast<Index>(a.axes[1].from) + inner;
        Array<Pack<T, width>, batch> packs;
        SF_UNROLL
        for (int i = 0; i < batch; ++i)
          packs[i] = load_pack<width>(static_cast<const T*>(a.from) + (bases[i] + offset));
        SF_UNROLL
        for (int i = 0; i < batch; ++i) {
          const auto values = widen(packs[i]);
          SF_UNROLL
          for (int j = 0; j < width; ++j) {
            if (is_term[i]) sums[i][lane + j] += values[j];
          }
        }
      }
    }
    if (!goes_on) break;
    barrier();
  }
  if (!place.is_busy) return;

  Index column = place.pack * Lanes;
  const Index inner = peel(column, a.axes[0].extent) * static_cast<Index>(a.axes[0].to);
  T* to = static_cast<T*>(a.to) + (column * static_cast<Index>(a.axes[1].to) + inner);
  SF_UNROLL
  for (int i = 0; i < batch; ++i) {
    const Index offset = row[i * a.stacks].to;
    if (offset != absent<Index>) store_pack(to + offset, narrow<T>(sums[i]));
  }
}

}  // namespace sf
