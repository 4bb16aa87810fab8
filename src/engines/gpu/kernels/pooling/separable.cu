// Long windows that overlap, one axis at a time: max and average forward, and average backward. A
// block loads a tile's sources into shared memory and reduces them there, innermost axis first, so
// that the first of the largest still wins. Windows are run-time arguments, and none may be empty.
#include "pooling/paired_max.cuh"
#include "pooling/tile.cuh"

namespace sf {

/// One item's cells in shared memory, addressed in bytes.
template <class Lanes>
class Cells {
 public:
  using State = typename Lanes::State;

  SF_DEVICE Cells(const PoolSeparableArguments& a, int item)
      : lanes{a.tile.geometry.p},
        base_{shared_memory() + item * a.item_bytes},
        part_bytes_{a.part_bytes} {}

  /// Adds `tap` to the winners' numbers.
  SF_DEVICE State load(int at, int tap = 0) const {
    Parts parts;
    SF_UNROLL
    for (int i = 0; i < part_count; ++i) parts[i] = part(at, i);
    return Lanes::renumber(bit_cast<State>(parts), tap);
  }

  SF_DEVICE void store(int at, const State& state) const {
    const auto parts = bit_cast<Parts>(state);
    SF_UNROLL
    for (int i = 0; i < part_count; ++i) part(at, i) = parts[i];
  }

  /// Combines `count` cells. A maximum takes the first even if that is 0.
  SF_DEVICE State reduce(int at, int step, int count, int tap, int tap_step) const {
    if constexpr (Lanes::selects) {
      State state = load(at, tap);
      SF_UNROLL_BY(2)
      for (int i = 1; i < count; ++i)
        state = lanes.combine(state, load(at + i * step, tap + i * tap_step));
      return state;
    } else {
      State total{};
      for (int first = 0; first < count; first += summed_block) {
        State block{};
        SF_UNROLL_BY(4)
        for (int i = first; i < least(first + summed_block, count); ++i)
          block = lanes.combine(block, load(at + i * step));
        total = lanes.combine(total, block);
      }
      return total;
    }
  }

  Lanes lanes;

 private:
  using Part = Pack<u32, access_bytes / 4>;
  static constexpr int part_count = sizeof(State) / sizeof(Part);
  using Parts = Array<Part, part_count>;

  SF_DEVICE Part& part(int at, int i) const {
    return *reinterpret_cast<Part*>(base_ + at + i * part_bytes_);
  }

  char* base_;
  int part_bytes_;
};

/// The cells along an axis that lie inside the tensor.
struct Line {
  int at;
  int step;
  int count;
  int tap_step;
};

/// Windows that start at `start`, `start` + 1, and so on. Each is a suffix of the first window and
/// a prefix of what follows that, as in van Herk's method.
template <class Lanes>
SF_DEVICE auto reduce_run(const Cells<Lanes>& cells, const Line& line, int start, int window) {
  using State = typename Lanes::State;
  // Max reads the nearest cell in place of a pad: that repeats a tap, which changes nothing.
  const auto nearest = [&](int position) { return most(least(position, line.count - 1), 0); };
  const auto load = [&](int position) {
    if constexpr (Lanes::selects) {
      const int place = nearest(position);
      return cells.load(line.at + place * line.step, (place - start) * line.tap_step);
    } else {
      State state{};
      if (within(position, line.count)) state = cells.load(line.at + position * line.step);
      return state;
    }
  };

  constexpr int last = separable_run - 1;
  const int common = Lanes::selects ? nearest(start + last) : most(start + last, 0);
  Array<State, separable_run> windows;
  windows[last] = cells.reduce(line.at + common * line.step, line.step,
                               least(start + window, line.count) - common,
                               (common - start) * line.tap_step, line.tap_step);
  SF_UNROLL
  for (int i = last - 1; i >= 0; --i)
    windows[i] = cells.lanes.combine(load(start + i), windows[i + 1]);
  State prefix = load(start + window);
  SF_UNROLL
  for (int i = 1; i <= last; ++i) {
    if (i > 1) prefix = cells.lanes.combine(prefix, load(start + window + i - 1));
    windows[i] = Lanes::renumber(cells.lanes.combine(windows[i], prefix), -i * line.tap_step);
  }
  return windows;
}

/// Takes a line's results, with their places in the tile.
template <class Write>
struct Writer {
  bool is_wanted;
  Write write;
};

/// `writer_for(outer, inner)` returns a Writer.
template <bool Backward, class Tile, class Lanes>
SF_DEVICE void reduce_axis(const PoolSeparableArguments& a, const Tile& tile,
                           const Cells<Lanes>& cells, int axis, auto writer_for) {
  const SeparablePass& pass = a.passes[axis];
  const Windows<int> windows{a.tile.geometry, axis};
  const int first_source = tile.first_source[axis];
  const int step = static_cast<int>(pass.inner.value) * a.cell_bytes;
  const int held = most(least(tile.all_sources(axis) - first_source, tile.sources(axis)), 0);
  const int results = least(tile.all_results(axis) - tile.first_result[axis], tile.results(axis));
  SF_UNROLL_BY(1)
  for (int task = tile.member; task < pass.tasks; task += tile.members()) {
    int first = task;
    const int inner = peel(first, pass.inner);
    const int outer = axis == 0 ? 0 : peel(first, pass.outer);
    if (pass.in_runs) first *= separable_run;
    if (first >= results) break;
    const int result = tile.first_result[axis] + first;
    const Line line{pass.from + outer * tile.sources(axis) * step + inner * a.cell_bytes, step,
                    held, pass.tap_step};
    const auto [is_wanted, write] = writer_for(outer, inner);
    if (!is_wanted) continue;

    if (pass.in_runs) {
      const int start =
          Backward ? result + windows.pad() - windows.window() + 1 : result - windows.pad();
      const auto run = reduce_run(cells, line, start - first_source, windows.window());
      // Branches would cost more than the stores. Windows past the end land on the last result,
      // which then overwrites them.
      SF_UNROLL
      for (int i = separable_run - 1; i >= 0; --i) write(least(first + i, results - 1), run[i]);
    } else {
      const Range<int> range = Backward ? windows.outputs_over(result) : windows.taps(result);
      const int count = range.end - range.begin;
      const int begin =
          Backward ? range.begin : windows.start(result) + range.begin * windows.dilation();
      const int apart = Backward || count < 2 ? 1 : windows.dilation();
      write(first, cells.reduce(line.at + (begin - first_source) * step, apart * step, count,
                                range.begin * pass.tap_step, pass.tap_step));
    }
  }
}

template <class Side, bool Backward, bool HasResult, class Tile, class Lanes, int Rank>
SF_DEVICE void write_result(const PoolTileArguments& a, const Tile& tile, const Lanes& lanes,
                            const Array<int, Rank>& at, const typename Lanes::State& state) {
  using T = typename Lanes::T;
  const auto result = tile.template view<T>(result_slot);
  if constexpr (Backward) {
    result.store(offset_in(result, at), narrow<T>(state));
  } else if constexpr (HasResult) {
    result.store(offset_in(result, at),
                 lanes.finish(state, divisor_of<Wide<T>, false>(a.geometry, at)));
  }
  if constexpr (!same_type<Side, Unused>) {
    Pack<Side, Lanes::lanes> indices;
    SF_UNROLL
    for (int i = 0; i < Lanes::lanes; ++i) {
      const int tap = Lanes::winner(state, i);
      indices[i] = static_cast<Side>(
          same_type<Side, i64> ? tile.plane_index(i) + index_of_tap<false>(a.geometry, at, tap)
                               : tap);
    }
    const auto side = tile.template view<Side>(side_slot);
    side.store(offset_in(side, at), indices);
  }
}

/// The blocks that a multiprocessor can have registers for, without spills. `bytes` counts a
/// result and its index.
constexpr int separable_blocks(int rank, int bytes, int cell_parts) {
  return rank == 3 || bytes > 8 ? 1 : 4 - cell_parts;
}

/// Without HasResult, a forward pass writes its indices alone.
template <class Reducer, class Side, int Rank, bool Backward, bool HasResult, bool Packed,
          int CellParts>
SF_KERNEL(pool_max_threads,
          separable_blocks(Rank, sizeof(typename Reducer::Element) + sizeof(Side), CellParts))
void pool_separable(const PoolSeparableArguments a) {
  using T = typename Reducer::Element;
  using Lanes = Choose<CellParts == 1, QuickLanes<Reducer, separable_lanes>,
                       EachLane<Reducer, separable_lanes>>;
  using State = typename Lanes::State;
  static_assert(sizeof(State) == CellParts * access_bytes);
  const PoolGeometry& geometry = a.tile.geometry;
  const PoolTile<Rank, separable_lanes, Backward, Packed> tile{a.tile};
  const Cells<Lanes> cells{a, tile.item};
  await_earlier_kernels();

  const auto source = tile.template view<T>(source_slot);
  SF_UNROLL_BY(1)
  for (int first = tile.member; first < a.tile.sources; first += separable_loads * tile.members()) {
    const auto cell = [&](int i) { return least(first + i * tile.members(), a.tile.sources - 1); };
    Array<State, separable_loads> states;
    SF_UNROLL
    for (int i = 0; i < separable_loads; ++i) {
      const TilePlace<Rank> place = tile.source(cell(i));
      states[i] = cells.lanes.read(source, offset_in(source, place.at), true, 0);
      if constexpr (Backward) {
        const Wide<T> share = reciprocal(divisor_of<Wide<T>, false>(geometry, place.at));
        SF_UNROLL
        for (Wide<T>& dy : states[i].values) dy *= share;
      }
    }
    SF_UNROLL
    for (int i = 0; i < separable_loads; ++i) cells.store(cell(i) * a.cell_bytes, states[i]);
  }
  barrier();

  SF_UNROLL
  for (int axis = Rank - 1; axis > 0; --axis) {
    const SeparablePass& pass = a.passes[axis];
    const int step = static_cast<int>(pass.inner.value) * a.cell_bytes;
    reduce_axis<Backward>(a, tile, cells, axis, [&](int outer, int inner) {
      const int line =
          pass.to + outer * static_cast<int>(pass.extent.value) * step + inner * a.cell_bytes;
      const auto write = [&, line](int i, const State& state) {
        cells.store(line + i * step, state);
      };
      return Writer<decltype(write)>{true, write};
    });
    barrier();
  }

  reduce_axis<Backward>(a, tile, cells, 0, [&](int /*outer*/, int inner) {
    TilePlace<Rank> line{tile.first_result, tile.exists};
    SF_UNROLL
    for (int axis = Rank - 1; axis > 0; --axis) {
      const int own = axis == 1 ? inner : peel(inner, a.passes[axis].extent);
      line.at[axis] += own;
      line.exists &= own < tile.results(axis) && line.at[axis] < tile.all_results(axis);
    }
    const auto write = [&, line](int i, const State& state) {
      Array<int, Rank> at = line.at;
      at[0] += i;
      write_result<Side, Backward, HasResult>(a.tile, tile, cells.lanes, at, state);
    };
    return Writer<decltype(write)>{line.exists, write};
  });
}

}  // namespace sf
