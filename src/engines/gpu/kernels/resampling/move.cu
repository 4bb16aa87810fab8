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

/// A row of dx is a sum of rows of dy. `from` is that of one such term.
template <class Index>
SF_DEVICE FoldedRow<Index> folded_row(const MoveArguments<PadMap>& a, Index row, Index term) {
  if (row >= static_cast<Index>(a.rows)) return {0, absent<Index>, 0};
  FoldedRow<Index> found{0, 0, 1};
  SF_UNROLL_BY(1)
  for (int i = 2; i < a.axis_count; ++i) {
    const Index at = peel(row, a.axes[i].extent);
    const Copies<Index> copies = a.maps[i].copies(at);
    const Index carried = copies.count > 1 && term > 0 ? term / copies.count : term;
    found.from += copies[term - carried * copies.count] * static_cast<Index>(a.axes[i].from);
    found.to += at * static_cast<Index>(a.axes[i].to);
    found.terms *= copies.count;
    term = carried;
  }
  return found;
}

/// A thread's columns of dx. Packed lanes share a column, and are loaded together.
template <class T, int Lanes, bool Packed, class Index>
class FoldedColumns {
 public:
  static constexpr int batch = fold_batch(Lanes);
  using Sums = Array<Array<Wide<T>, Lanes>, batch>;
  using Rows = Array<Index, batch>;

  SF_DEVICE FoldedColumns(const MoveArguments<PadMap>& a, Index pack) : a_{a} {
    SF_UNROLL
    for (int part = 0; part < parts; ++part) {
      Index column = pack * Lanes + part;
      const Index inner = peel(column, a.axes[0].extent);
      copies_[part] = a.maps[1].copies(column);
      inners_[part] = inner * static_cast<Index>(a.axes[0].from);
      if (part == 0)
        to = column * static_cast<Index>(a.axes[1].to) + inner * static_cast<Index>(a.axes[0].to);
    }
  }

  /// Adds their copies in each of dy's rows that is not absent.
  SF_DEVICE void add(const Rows& rows, Sums& sums) const {
    // Most columns have one copy, so all the first ones are in flight together.
    Array<Loads, parts> firsts;
    SF_UNROLL
    for (int part = 0; part < parts; ++part) firsts[part] = load(rows, part, 0);
    SF_UNROLL
    for (int part = 0; part < parts; ++part) add(firsts[part], part, sums);
    SF_UNROLL
    for (int part = 0; part < parts; ++part) {
      SF_UNROLL_BY(1)
      for (Index k = 1; k < copies_[part].count; ++k) add(load(rows, part, k), part, sums);
    }
  }

  Index to;

 private:
  static constexpr int width = Packed ? Lanes : 1;
  static constexpr int parts = Lanes / width;
  using Loads = Array<Pack<T, width>, batch>;

  SF_DEVICE Loads load(const Rows& rows, int part, Index k) const {
    const T* const column =
        static_cast<const T*>(a_.from) +
        (copies_[part][k] * static_cast<Index>(a_.axes[1].from) + inners_[part]);
    Loads loads{};
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (rows[i] != absent<Index> && k < copies_[part].count)
        loads[i] = load_pack<width>(column + rows[i]);
    }
    return loads;
  }

  static SF_DEVICE void add(const Loads& loads, int part, Sums& sums) {
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      const auto values = widen(loads[i]);
      SF_UNROLL
      for (int j = 0; j < width; ++j) sums[i][part + j] += values[j];
    }
  }

  const MoveArguments<PadMap>& a_;
  Array<Copies<Index>, parts> copies_;
  Array<Index, parts> inners_;
};

/// Sums each element's copies.
template <class T, int Lanes, bool Packed, class Index>
SF_KERNEL(resample_threads, 1 + (sizeof(Index) < 8) + (sizeof(T) < 8))
void fold(const MoveArguments<PadMap> a) {
  using Columns = FoldedColumns<T, Lanes, Packed, Index>;
  constexpr int batch = Columns::batch;
  const MovePlace<Index> place{a, batch};
  auto* rows = reinterpret_cast<FoldedRow<Index>*>(shared_memory());
  for (int i = thread_index(); i < place.tile_rows; i += block_threads())
    rows[i] = folded_row<Index>(a, place.first_row + i, 0);
  const Columns columns{a, place.is_busy ? place.pack : 0};
  barrier();
  await_earlier_kernels();
  if (!place.is_busy) return;

  SF_UNROLL_BY(1)
  for (int first = place.stack; first < place.tile_rows; first += batch * a.stacks) {
    typename Columns::Sums sums{};
    bool goes_on = true;
    SF_UNROLL_BY(1)
    for (Index term = 0; goes_on; ++term) {
      typename Columns::Rows sources;
      goes_on = false;
      SF_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int row = first + i * a.stacks;
        const Index terms = rows[row].terms;
        sources[i] = term >= terms ? absent<Index>
                     : term == 0   ? rows[row].from
                                   : folded_row<Index>(a, place.first_row + row, term).from;
        goes_on |= term + 1 < terms;
      }
      columns.add(sources, sums);
    }
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      const Index to = rows[first + i * a.stacks].to;
      if (to != absent<Index>)
        store_pack(static_cast<T*>(a.to) + (to + columns.to), narrow<T>(sums[i]));
    }
  }
}

}  // namespace sf
