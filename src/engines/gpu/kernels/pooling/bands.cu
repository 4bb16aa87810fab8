// Max pooling of channels-first images by large windows at stride 1, compiled for the window. A
// block copies a band of whole rows into shared memory, works on it there, and copies it out.
#include "pooling/paired_max.cuh"
#include "pooling/ports.cuh"
#include "pooling/stage.cuh"

namespace sf {

struct Band {
  SF_DEVICE Band(const PoolBandArguments& a, bool is_backward) {
    const Windows<int> down{a.staged.geometry, 0};
    int tile = static_cast<int>(block_index());
    const int first = peel(tile, a.bands) * a.result_rows;
    const int reach = is_backward ? down.window() - 1 - down.pad() : down.pad();
    sources = {{tile * a.staged.tile_planes, most(first - reach, 0), 0}};
    results = {{sources[0], first, 0}};
    planes = least(a.staged.planes - sources[0], a.staged.tile_planes);
    source_rows = least((is_backward ? down.output() : down.input()) - sources[1],
                        static_cast<int>(a.source_rows.value));
    result_rows = least((is_backward ? down.input() : down.output()) - first, a.result_rows);
  }

  Corner<2> sources;
  Corner<2> results;
  // Those that exist.
  int planes;
  int source_rows;
  int result_rows;
};

/// Windows that start at `start`, `start` + 1, and so on, in a line of `count` cells. Each is a
/// suffix of the first and a prefix of what follows that, as in van Herk's method.
template <int Window, class Lanes>
SF_DEVICE auto max_of_run(const Lanes& lanes, int start, int count, auto load) {
  constexpr int run = band_run(Window, false);
  // The nearest cell stands in for a pad: that repeats a tap, which changes nothing.
  const auto tap = [&](int i) { return load(most(least(start + i, count - 1), 0)); };
  Array<typename Lanes::State, run> windows;
  auto suffix = tap(Window - 1);
  SF_UNROLL
  for (int i = Window - 1; i >= 0; --i) {
    if (i < Window - 1) suffix = lanes.combine(tap(i), suffix);
    if (i < run) windows[i] = suffix;
  }
  auto prefix = tap(Window);
  SF_UNROLL
  for (int i = 1; i < run; ++i) {
    if (i > 1) prefix = lanes.combine(prefix, tap(Window + i - 1));
    windows[i] = i < Window ? lanes.combine(windows[i], prefix) : prefix;
  }
  return windows;
}

/// Along the rows into scratch, and then down the columns, so that the first of the largest wins.
/// A tap is numbered row * Width + column in the band, until its window's start is taken off.
template <class T, class Side, int Height, int Width, int Planes>
SF_KERNEL(pool_max_threads, 3)
void pool_bands(const PoolBandArguments a) {
  using Lanes = QuickLanes<MaxReducer<T, int, false>, Planes>;
  using State = typename Lanes::State;
  constexpr bool has_side = !same_type<Side, Unused>;
  static_assert(sizeof(State) == 8);
  // Its values come first.
  using Cell = Pack<u32, has_side ? 2 : 1>;
  using Cells = Array<Cell, has_side ? 1 : 2>;
  constexpr int across = band_run(Width, false);
  constexpr int down = band_run(Height, false);
  using Run = Array<Pack<Cell, across % 2 == 0 ? 2 : 1>, across % 2 == 0 ? across / 2 : across>;

  await_earlier_kernels();
  const Band band{a, false};
  const Stage<T, 2> source{a.staged, source_slot, band.sources};
  SpanCopies copies{shared_memory()};
  source.start_loading(copies);

  const PoolGeometry& geometry = a.staged.geometry;
  const Windows<int> rows{geometry, 0};
  const Windows<int> columns{geometry, 1};
  const Lanes lanes{0};
  const int groups = (band.planes + Planes - 1) / Planes;
  const auto pitch = static_cast<int>(a.runs_across.value) * across;
  const auto held = static_cast<int>(a.source_rows.value);
  Cell* const cells = reinterpret_cast<Cell*>(shared_memory() + a.scratch_offset);
  copies.finish_loads();
  barrier();

  // Lanes past the last plane work on leftover shared memory, and are never copied out.
  SF_UNROLL_BY(1)
  for (auto task = static_cast<int>(thread_index()); task * across < groups * held * pitch;
       task += static_cast<int>(block_threads())) {
    int group = task;
    const int first = peel(group, a.runs_across) * across;
    const int row = peel(group, a.source_rows);
    if (row >= band.source_rows) continue;
    const auto planes = source.template view<Planes>(group * Planes);
    const auto x = planes.from((band.sources[1] + row) * planes.step(0));
    const auto run = max_of_run<Width>(lanes, first - columns.pad(), columns.input(), [&](int i) {
      return lanes.read(x, i * x.step(1), true, i);
    });
    Array<Cell, across> kept;
    SF_UNROLL
    for (int i = 0; i < across; ++i)
      kept[i] = bit_cast<Cells>(Lanes::renumber(run[i], row * Width))[0];
    reinterpret_cast<Run*>(cells)[task] = bit_cast<Run>(kept);
  }
  barrier();

  const Stage<T, 2> result{a.staged, result_slot, band.results};
  const Stage<Side, 2> side{a.staged, side_slot, band.results};
  SF_UNROLL_BY(1)
  for (auto task = static_cast<int>(thread_index());
       task < groups * static_cast<int>(a.runs_down.value) * columns.output();
       task += static_cast<int>(block_threads())) {
    int group = task;
    const int column = peel(group, geometry.axes[1].output);
    const int first = peel(group, a.runs_down) * down;
    if (first >= band.result_rows) continue;
    const int top = band.results[1] + first;
    const int start = top - rows.pad() - band.sources[1];
    const auto* const line = reinterpret_cast<char*>(cells + group * held * pitch + column);
    const int pitch_bytes = pitch * int{sizeof(Cell)};
    const auto run = max_of_run<Height>(lanes, start, band.source_rows, [&](int i) {
      return bit_cast<State>(Cells{{*reinterpret_cast<const Cell*>(line + i * pitch_bytes)}});
    });

    const auto down_from_top = [&](const auto& planes) {
      return planes.from(offset_in(planes, Array<int, 2>{{top, column}}));
    };
    const auto y = down_from_top(result.template view<Planes>(group * Planes));
    const auto indices = down_from_top(side.template view<Planes>(group * Planes));
    // Branches would cost more than the stores. Windows past the end land on the band's last
    // result, which then overwrites them.
    SF_UNROLL
    for (int i = down - 1; i >= 0; --i) {
      const int row = least(i, band.result_rows - 1 - first);
      y.store(row * y.step(0), lanes.finish(run[i], 1));
      if constexpr (has_side) {
        const State state = Lanes::renumber(run[i], columns.pad() - column - (start + i) * Width);
        indices.store(row * indices.step(0), Lanes::winner_bytes(state));
      }
    }
  }
  copies.publish_shared_writes();
  barrier();
  result.start_storing(copies);
  if constexpr (has_side) side.start_storing(copies);
  copies.finish_stores();
}

/// Adds each dy to its winner's sum in scratch. A thread has a patch of outputs that is larger
/// than a window, and all threads walk their patches in step. So no two reach one sum at once.
template <class T, int Height, int Width>
SF_KERNEL(pool_max_threads, 2)
void pool_bands_backward(const PoolBandArguments a) {
  constexpr int across = band_run(Width, true);
  using Sum = Wide<T>;
  constexpr int sum_bytes = sizeof(Sum);
  // A spare sum takes what belongs to no cell.
  constexpr int nowhere = -sum_bytes;
  char* const sums = shared_memory() + a.scratch_offset;
  const auto sum = [&](int at) -> Sum& { return *reinterpret_cast<Sum*>(sums + at); };

  await_earlier_kernels();
  const Band band{a, true};
  const Stage<T, 2> source{a.staged, source_slot, band.sources};
  const Stage<u8, 2> side{a.staged, side_slot, band.sources};
  SpanCopies copies{shared_memory()};
  source.start_loading(copies);
  side.start_loading(copies);

  const Windows<int> rows{a.staged.geometry, 0};
  const Windows<int> columns{a.staged.geometry, 1};
  const int width = columns.input();
  const int cells = band.planes * band.result_rows * width;
  const auto threads = static_cast<int>(block_threads());
  constexpr int pack = access_bytes / sizeof(Sum);
  auto* const packs = reinterpret_cast<Pack<Sum, pack>*>(sums);
  SF_UNROLL_BY(4)
  for (auto i = static_cast<int>(thread_index()); i * pack < cells; i += threads)
    packs[i] = splat<Sum, pack>(0);

  // Rows come last, so that whole warps skip those that a plane lacks.
  auto patch = static_cast<int>(thread_index());
  const int plane = peel(patch, a.planes);
  const int first = peel(patch, a.runs_across) * across;
  const int left = first - columns.pad();
  const auto all_dy = source.template view<1>(plane);
  const auto all_indices = side.template view<1>(plane);
  copies.finish_loads();
  barrier();

  SF_UNROLL_BY(1)
  for (int step = 0; step < a.run_rows; ++step) {
    const int row = patch * a.run_rows + step;
    Array<int, across> at;
    SF_UNROLL
    for (int& each : at.values) each = nowhere;
    Array<Sum, across> dy{};
    if (plane < band.planes && row < band.source_rows) {
      const int output = band.sources[1] + row;
      const int top = output - rows.pad() - band.results[1];
      // The window's rows that lie in the band hold these taps.
      const int first_tap = most(-top, 0) * Width;
      const int taps = most(least(band.result_rows - top, Height) * Width - first_tap, 0);
      const int corner = (plane * band.result_rows + top) * width + left;
      const Array<int, 2> place{{output, first}};
      const auto own_dy = all_dy.from(offset_in(all_dy, place));
      const auto indices = all_indices.from(offset_in(all_indices, place));
      SF_UNROLL
      for (int i = 0; i < across; ++i) {
        const int tap = indices.load_wide(i)[0];
        dy[i] = own_dy.load_wide(i * own_dy.step(1))[0];
        // Exact, since the tap and Width are at most 256.
        const int down = tap * ((1 << 16) / Width + 1) >> 16;
        const bool is_ours = (i < columns.output() - first) & within(tap - first_tap, taps) &
                             within(left + i + tap - down * Width, width);
        at[i] = is_ours ? (corner + i + tap + down * (width - Width)) * sum_bytes : nowhere;
      }
      // Neighbours mostly share a winner. Only the last of them adds, which spares the banks.
      SF_UNROLL
      for (int i = 1; i < across; ++i) {
        if (at[i - 1] != at[i]) continue;
        dy[i] += dy[i - 1];
        at[i - 1] = nowhere;
      }
    }
    SF_UNROLL
    for (int i = 0; i < across; i += 2) {
      SF_UNROLL
      for (int j = i; j < i + 2; ++j) dy[j] += sum(at[j]);
      SF_UNROLL
      for (int j = i; j < i + 2; ++j) sum(at[j]) = dy[j];
      barrier();
    }
  }

  // A band of dx is contiguous, and its last pack may spill into the padding after it.
  const Stage<T, 2> result{a.staged, result_slot, band.results};
  const auto planes = result.template view<1>(0);
  const auto dx = planes.from(band.results[1] * planes.step(0));
  SF_UNROLL_BY(2)
  for (auto i = static_cast<int>(thread_index()); i * pack < cells; i += threads) {
    const Pack<T, pack> rounded = narrow<T>(widen(Pack<Sum, pack>{packs[i]}));
    SF_UNROLL
    for (int j = 0; j < pack; ++j) dx.store((i * pack + j) * dx.step(1), {{rounded[j]}});
  }
  copies.publish_shared_writes();
  barrier();
  result.start_storing(copies);
  copies.finish_stores();
}

}  // namespace sf
