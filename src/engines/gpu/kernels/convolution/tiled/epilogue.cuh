// What becomes of a tile's sums in tiled.cu.
#pragma once

#include "chain/program.cuh"
#include "convolution/repair.cuh"
#include "convolution/tiled/pipeline.cuh"

namespace sf {

template <class Tile>
SF_DEVICE void repair(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                      Tile& tile) {
  // A source that is not finite leaves no column of its row finite, so the first one tells.
  Wide<typename Tile::T> total = 0;
  SF_UNROLL
  for (int i = 0; i < Tile::own_rows; ++i) total += tile.sums[i][0];
  if (is_finite(total)) return;
  constexpr int across = Tile::own_columns;
  ResultRepair<typename Tile::T>{a.formula}.template in_tile<Tile::own_rows * across>(
      a.problem, item, phase, [&](int i) -> auto& { return tile.sums[i / across][i % across]; },
      [](int i) { return Tile::row_of(i / across); },
      [](int i) { return Tile::column_of(i % across); });
}

template <class Tile>
SF_DEVICE void add_bias(const PixelProblem& p, const Item& item, Tile& tile) {
  using T = typename Tile::T;
  SF_UNROLL
  for (int j = 0; j < Tile::own_columns; ++j) {
    const int column = Tile::column_of(j);
    const T* const bias =
        static_cast<const T*>(p.bias) + (item.first_channel + column) * p.bias_step;
    const Wide<T> value = widen(load_pack<1>(bias, column < item.channels)[0]);
    SF_UNROLL
    for (int i = 0; i < Tile::own_rows; ++i) tile.sums[i][j] += value;
  }
}

/// Phase::place_of for each of this thread's rows.
template <class Tile>
SF_DEVICE Array<u32, Tile::own_rows> row_places(const PixelProblem& p, const Item& item,
                                                const Phase& phase) {
  return made_together<Tile::own_rows, Tile::row_sharers>(
      [&](int i) { return phase.place_of(p, item.first_row + Tile::row_of(i)); });
}

template <class Tile>
SF_DEVICE auto run_of(const Tile& tile, int i, int j) {
  Array<Wide<typename Tile::T>, Tile::run> sums;
  SF_UNROLL
  for (int lane = 0; lane < Tile::run; ++lane) sums[lane] = tile.sums[i][j + lane];
  return sums;
}

template <class After, class Tile>
SF_DEVICE void store_through(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                             const Tile& tile) {
  using Output = ChannelOutput<After, Tile::run>;
  const auto pixels = row_places<Tile>(a.problem, item, phase);
  SF_UNROLL
  for (int j = 0; j < Tile::own_columns; j += Tile::run) {
    if (Tile::column_of(j) >= item.channels) continue;
    const Output output{a.epilogue, item.first_channel + Tile::column_of(j)};
    Array<typename Output::Loads, Tile::own_rows> loads{};
    SF_UNROLL
    for (int i = 0; i < Tile::own_rows; ++i) {
      if (pixels[i] != Phase::no_row) output.load(loads[i], static_cast<int>(pixels[i]));
    }
    SF_UNROLL
    for (int i = 0; i < Tile::own_rows; ++i) {
      if (pixels[i] != Phase::no_row)
        output.finish(loads[i], static_cast<int>(pixels[i]), run_of(tile, i, j));
    }
  }
}

/// Straight from registers: the order of the columns gives a row's lanes adjacent granules.
template <bool Accumulates, class Tile>
SF_DEVICE void store_pixels(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                            Tile& tile) {
  using T = typename Tile::T;
  constexpr int run = Tile::run;
  const PixelProblem& p = a.problem;
  const auto places = row_places<Tile>(p, item, phase);
  const auto for_each_run = [&](auto* result, const auto& visit) {
    result += item.split * p.split_step + item.first_channel + Tile::column_of(0);
    SF_UNROLL
    for (int i = 0; i < Tile::own_rows; ++i) {
      auto* const row = result + u64{places[i]} * granule<T>;
      SF_UNROLL
      for (int j = 0; j < Tile::own_columns; j += run) {
        if ((places[i] != Phase::no_row) & (Tile::column_of(j) < item.channels))
          visit(row + j * Tile::row_sharers, i, j);
      }
    }
  };
  const auto store = [&]<class Stored>(Stored* to, int i, int j) {
    store_pack(to, narrow<Stored, run>(run_of(tile, i, j)));
  };
  if (is_half<T> && p.partial) return for_each_run(static_cast<Wide<T>*>(p.result), store);
  if (Accumulates && !p.partial) {
    for_each_run(static_cast<T*>(p.result), [&](const T* from, int i, int j) {
      const auto words = *reinterpret_cast<const Words<T, run>*>(from);
      const auto held = widen(bit_cast<Pack<T, run>>(words));
      SF_UNROLL
      for (int lane = 0; lane < run; ++lane) tile.sums[i][j + lane] += held[lane];
    });
  }
  for_each_run(static_cast<T*>(p.result), store);
}

/// Calls visit(fast, slow) for this thread's share of a tile. Lanes differ in the first.
template <int Threads, int Fast, int Slow, class Visit>
SF_DEVICE void share_out(const Visit& visit) {
  constexpr int span = least(Fast, Threads);
  const auto thread = static_cast<int>(thread_index());
  SF_UNROLL_BY(1)
  for (int fast = thread % span; fast < Fast; fast += span) {
    SF_UNROLL_BY(4)
    for (int slow = 0; slow < Slow; slow += Threads / span) visit(fast, slow + thread / span);
  }
}

/// Planes, or pixels that are not whole granules. Through shared memory, lanes get neighbours.
template <class Tile>
SF_DEVICE void store_elements(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                              const Tile& tile) {
  using T = typename Tile::T;
  constexpr int pitch = tiled_column_pitch(Tile::rows, sizeof(T));
  auto* const places = reinterpret_cast<u32*>(shared_memory());
  auto* const staged = reinterpret_cast<T*>(places + Tile::rows);
  for (auto row = static_cast<int>(thread_index()); row < Tile::rows; row += Tile::threads)
    places[row] = phase.place_of(a.problem, item.first_row + row);
  SF_UNROLL
  for (int i = 0; i < Tile::own_rows; ++i) {
    T* const row = staged + Tile::column_of(0) * pitch + Tile::row_of(i);
    SF_UNROLL
    for (int j = 0; j < Tile::own_columns; j += Tile::run) {
      const auto run = narrow<T, Tile::run>(run_of(tile, i, j));
      SF_UNROLL
      for (int lane = 0; lane < Tile::run; ++lane)
        row[(j * Tile::row_sharers + lane) * pitch] = run[lane];
    }
  }
  barrier();
  T* const result = static_cast<T*>(a.problem.result) + item.first_channel * a.column_step;
  const auto store = [&](int row, int column) {
    const u32 place = places[row];
    const T value = staged[column * pitch + row];
    if (place != Phase::no_row && column < item.channels)
      result[static_cast<int>(place) + column * a.column_step] = value;
  };
  if (a.column_step == 1)
    share_out<Tile::threads, Tile::columns, Tile::rows>(
        [&](int column, int row) { store(row, column); });
  else
    share_out<Tile::threads, Tile::rows, Tile::columns>(store);
}

/// For fprop and dgrad. The parameters say what a layer can need at some size, since each part
/// takes long to compile.
template <bool Repairs, bool Accumulates, bool Elements, class After>
struct PixelEpilogue {
  static constexpr bool needs_registers = Repairs || !same_type<After, NoChain>;
  /// Whether it can run while another tile loads.
  static constexpr bool overlaps = !needs_registers && !Elements;

  template <class Tile>
  static SF_DEVICE void run(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                            Tile& tile) {
    if constexpr (Repairs) {
      if (!a.problem.partial) repair(a, item, phase, tile);
    }
    if (a.problem.bias != nullptr) add_bias(a.problem, item, tile);
    if constexpr (Elements) {
      if (a.writes_elements) return store_elements(a, item, phase, tile);
    }
    if constexpr (same_type<After, NoChain>)
      store_pixels<Accumulates>(a, item, phase, tile);
    else
      store_through<After>(a, item, phase, tile);
  }
};

/// A tile of wgrad's partial sums, whose columns are `pitch` apart.
template <class Tile>
struct PartialTile {
  using W = Wide<typename Tile::T>;

  SF_DEVICE void store(const Tile& tile) const {
    W* const own = first + i64{Tile::column_of(0)} * pitch + Tile::row_of(0);
    const int own_rows = rows - Tile::row_of(0);
    const int own_columns = columns - Tile::column_of(0);
    SF_UNROLL
    for (int j = 0; j < Tile::own_columns; ++j) {
      const int column = spread<Tile::run, Tile::row_sharers>(0, j);
      SF_UNROLL
      for (int i = 0; i < Tile::own_rows; i += Tile::row_run) {
        const int row = i * Tile::column_sharers;
        Pack<W, Tile::row_run> sums;
        SF_UNROLL
        for (int lane = 0; lane < Tile::row_run; ++lane) sums[lane] = tile.sums[i + lane][j];
        if ((column < own_columns) & (row < own_rows))
          store_pack(own + i64{column} * pitch + row, sums);
      }
    }
  }

  SF_DEVICE void clear() const {
    share_out<Tile::threads, Tile::rows / granule<W>, Tile::columns>([&](int run, int column) {
      const int row = run * granule<W>;
      if (column < columns && row < rows)
        store_pack(first + i64{column} * pitch + row, Pack<W, granule<W>>{});
    });
  }

  W* first;
  int pitch;
  int rows;  ///< That exist from the first on, as are the next.
  int columns;
};

}  // namespace sf
