// Convolution as a GEMM on any GPU. A block copies granules of both operands through a
// few stages of shared memory, and a Tile multiplies them.
#include "chain/program.cuh"
#include "convolution/repair.cuh"
#include "convolution/scalar_tile.cuh"

namespace sf {

/// A position in a GranuleTensor, or a move within one. A pixel's and a tap's add up to a read.
struct Spot {
  SF_DEVICE Spot() {}
  SF_DEVICE Spot(const GranuleTensor& tensor, const Array<int, 3>& position, u32 more, bool exists)
      : at{position}, offset{more} {
    SF_UNROLL
    for (int i = 0; i < 3; ++i) offset += static_cast<u32>(at[i]) * tensor.steps[i];
    constexpr int far_outside = -(1 << 30);
    if (!exists) at[0] = far_outside;
  }

  Array<int, 3> at;
  u32 offset;
};

SF_DEVICE void copy_granule(char* to, const void* tensor, u32 offset, bool wanted) {
  start_copy_or_clear(to, static_cast<const char*>(tensor) + u64{offset} * granule_bytes, wanted);
}

SF_DEVICE void copy_granule(char* to, const void* tensor, const GranuleTensor& layout,
                            const Spot& a, const Spot& b) {
  bool inside = true;
  SF_UNROLL
  for (int i = 0; i < 3; ++i) inside &= within(a.at[i] + b.at[i], layout.extents[i]);
  copy_granule(to, tensor, a.offset + b.offset, inside);
}

/// load(left, right) starts the copies for the next step.
template <bool Across, class Tile, class Load>
SF_DEVICE void multiply_steps(Tile& tile, int steps, const Load& load) {
  constexpr int left_bytes = tiled_stage_bytes(Across, Tile::rows, sizeof(typename Tile::T));
  constexpr int stage_bytes =
      left_bytes + tiled_stage_bytes(Across, Tile::columns, sizeof(typename Tile::T));
  const auto after = [](int stage) {
    return stage < (tiled_stages - 1) * stage_bytes ? stage + stage_bytes : 0;
  };
  int filling = 0;
  SF_UNROLL_BY(1)
  for (int step = 1 - tiled_stages; step < steps; ++step) {
    await_copy_groups<tiled_stages - 2>();
    barrier();
    if (step + tiled_stages - 1 < steps)
      load(shared_memory() + filling, shared_memory() + filling + left_bytes);
    end_copy_group();
    filling = after(filling);
    if (step >= 0) tile.multiply(shared_memory() + filling, shared_memory() + filling + left_bytes);
  }
}

/// One thread's place in the sum of a phase, which runs over taps and each one's granules.
class TapWalk {
 public:
  SF_DEVICE TapWalk(const TiledPixelArguments& a, const Phase& phase, int first)
      : a_{a}, phase_{phase} {
    granule_ = first % a.granules;
    first /= a.granules;
    SF_UNROLL
    for (int i = 2; i > 0; --i) {
      const int count = most(phase.taps[i].count, 1);
      tap_[i] = first % count;
      first /= count;
    }
    tap_[0] = first;
  }

  SF_DEVICE void advance(int granules) {
    for (granule_ += granules; granule_ >= a_.granules; granule_ -= a_.granules) {
      if (++tap_[2] < phase_.taps[2].count) continue;
      tap_[2] = 0;
      if (++tap_[1] < phase_.taps[1].count) continue;
      tap_[1] = 0;
      ++tap_[0];
    }
  }

  SF_DEVICE int granule() const { return granule_; }
  SF_DEVICE bool ended() const { return tap_[0] >= phase_.taps[0].count; }

  SF_DEVICE Array<int, 3> offsets() const {
    Array<int, 3> all;
    SF_UNROLL
    for (int i = 0; i < 3; ++i)
      all[i] = phase_.taps[i].first_offset + tap_[i] * a_.problem.axes[i].offset_step;
    return all;
  }

  SF_DEVICE u32 weight_offset() const {
    int tap = 0;
    SF_UNROLL
    for (int i = 0; i < 3; ++i)
      tap += phase_.taps[i].first_tap + tap_[i] * a_.problem.axes[i].tap_step;
    return tap * a_.weight_tap_step + granule_;
  }

 private:
  const TiledPixelArguments& a_;
  const Phase& phase_;
  Array<int, 3> tap_;
  int granule_;
};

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

template <class After, class Tile>
SF_DEVICE void store_through(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                             const Tile& tile) {
  using Output = ChannelOutput<After, Tile::run>;
  Array<u32, Tile::own_rows> pixels;
  SF_UNROLL
  for (int i = 0; i < Tile::own_rows; ++i)
    pixels[i] = phase.place_of(a.problem, item.first_row + Tile::row_of(i));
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
      Array<Wide<typename Tile::T>, Tile::run> sums;
      SF_UNROLL
      for (int lane = 0; lane < Tile::run; ++lane) sums[lane] = tile.sums[i][j + lane];
      if (pixels[i] != Phase::no_row) output.finish(loads[i], static_cast<int>(pixels[i]), sums);
    }
  }
}

template <class Tile>
SF_DEVICE void store_pixels(const TiledPixelArguments& a, const Item& item, const Phase& phase,
                            const Tile& tile) {
  using T = typename Tile::T;
  constexpr int run = Tile::run;
  const PixelProblem& p = a.problem;
  SF_UNROLL
  for (int i = 0; i < Tile::own_rows; ++i) {
    const u32 place = phase.place_of(p, item.first_row + Tile::row_of(i));
    const i64 first = item.split * p.split_step + i64{place} * granule<T> + item.first_channel;
    SF_UNROLL
    for (int j = 0; j < Tile::own_columns; j += run) {
      if (place == Phase::no_row || Tile::column_of(j) >= item.channels) continue;
      Array<Wide<T>, run> sums;
      SF_UNROLL
      for (int lane = 0; lane < run; ++lane) sums[lane] = tile.sums[i][j + lane];
      if (is_half<T> && p.partial) {
        store_pack(static_cast<Wide<T>*>(p.result) + first + Tile::column_of(j),
                   narrow<Wide<T>, run>(sums));
        continue;
      }
      T* const to = static_cast<T*>(p.result) + first + Tile::column_of(j);
      if (a.accumulate) {
        const auto held = widen(*reinterpret_cast<const Pack<T, run>*>(to));
        SF_UNROLL
        for (int lane = 0; lane < run; ++lane) sums[lane] += held[lane];
      }
      store_pack(to, narrow<T, run>(sums));
    }
  }
}

/// Calls visit(fast, slow) for this thread's share of a tile. Lanes differ in the first.
template <int Fast, int Slow, class Visit>
SF_DEVICE void share_out(const Visit& visit) {
  constexpr int span = least(Fast, tiled_threads);
  const auto thread = static_cast<int>(thread_index());
  SF_UNROLL_BY(1)
  for (int fast = thread % span; fast < Fast; fast += span) {
    SF_UNROLL_BY(8)
    for (int slow = 0; slow < Slow; slow += tiled_threads / span) visit(fast, slow + thread / span);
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
  barrier();
  for (auto row = static_cast<int>(thread_index()); row < Tile::rows; row += tiled_threads)
    places[row] = phase.place_of(a.problem, item.first_row + row);
  SF_UNROLL
  for (int i = 0; i < Tile::own_rows; ++i) {
    SF_UNROLL
    for (int j = 0; j < Tile::own_columns; ++j)
      staged[Tile::column_of(j) * pitch + Tile::row_of(i)] = narrow<T, 1>({{tile.sums[i][j]}})[0];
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
    share_out<Tile::columns, Tile::rows>([&](int column, int row) { store(row, column); });
  else
    share_out<Tile::rows, Tile::columns>(store);
}

/// Fprop or dgrad. Each thread copies one granule of the step from several lines.
template <class Tile, bool Repairs, class After>
SF_KERNEL(tiled_threads)
void tiled_fprop_dgrad(const TiledPixelArguments a) {
  await_earlier_kernels();
  using T = typename Tile::T;
  constexpr int step_granules = tiled_step_bytes / granule_bytes;
  constexpr int lines = tiled_threads / step_granules;
  constexpr int line_bytes = tiled_line_bytes(false, 0, sizeof(T));
  const PixelProblem& p = a.problem;
  int number = static_cast<int>(block_index());
  const Phase phase{p, peel(number, a.all_phases)};
  const int split = peel(number, p.splits);
  const Item item{p, number, split, Tile::rows, Tile::columns};
  const int line = static_cast<int>(thread_index()) / step_granules;
  const int in_line = static_cast<int>(thread_index()) % step_granules;

  const int first_granule = item.group * p.group_depth / granule<T>;
  Array<Spot, Tile::rows / lines> pixels;
  SF_UNROLL
  for (int i = 0; i < Tile::rows / lines; ++i) {
    const StreamPlace place =
        StreamPlace{p.stream, item.first_row + line + i * lines}.corner(p.stream);
    pixels[i] = {a.layout, place.at, place.image * a.layout.image_step + first_granule,
                 place.image < p.images};
  }

  const int granules = phase.taps[0].count * phase.taps[1].count * phase.taps[2].count * a.granules;
  const i64 steps = (granules + step_granules - 1) / step_granules;
  const auto begin = static_cast<int>(divide(steps * item.split, p.splits));
  const auto end = static_cast<int>(divide(steps * (item.split + 1), p.splits));
  TapWalk walk{a, phase, begin * step_granules + in_line};
  Tile tile;
  multiply_steps<false>(tile, end - begin, [&](char* left, char* right) {
    const int to = line * line_bytes + in_line * granule_bytes;
    const bool exists = !walk.ended() && first_granule + walk.granule() < a.layout.channels;
    const Spot tap{a.layout, walk.offsets(), static_cast<u32>(walk.granule()), exists};
    SF_UNROLL
    for (int i = 0; i < Tile::rows / lines; ++i) {
      copy_granule(left + to + i * lines * line_bytes, a.source, a.layout, pixels[i], tap);
    }
    SF_UNROLL
    for (int i = 0; i < Tile::columns; i += lines) {
      if (Tile::columns < lines && line >= Tile::columns) break;
      const int column = item.column + Tile::column_in_line(line + i);
      copy_granule(
          right + to + i * line_bytes, a.weights,
          (item.group * a.weight_lines + column) * a.weight_line_step + walk.weight_offset(),
          exists && column < a.weight_lines);
    }
    walk.advance(step_granules);
  });
  if constexpr (Repairs) {
    if (!p.partial) repair(a, item, phase, tile);
  }
  if (p.bias != nullptr) add_bias(p, item, tile);
  if constexpr (same_type<After, NoChain>) {
    a.writes_elements ? store_elements(a, item, phase, tile) : store_pixels(a, item, phase, tile);
  } else {
    store_through<After>(a, item, phase, tile);
  }
}

/// Wgrad: rows are the taps' channels, columns are filters, and the sum runs over one split of the
/// pixels. Each thread copies several granules from one pixel of the step.
template <class Tile>
SF_KERNEL(tiled_threads)
void tiled_wgrad(const TiledWgradArguments a) {
  await_earlier_kernels();
  using T = typename Tile::T;
  constexpr int step_pixels = tiled_step_bytes / sizeof(T);
  constexpr int sharers = tiled_threads / step_pixels;
  constexpr int span = sharers * granule<T>;
  int split = static_cast<int>(block_index());
  const int first_row = peel(split, a.row_tiles) * Tile::rows;
  const int first_column = peel(split, a.column_tiles) * Tile::columns;
  const int group = peel(split, a.groups);
  const int line = static_cast<int>(thread_index()) / sharers;
  const int in_line = static_cast<int>(thread_index()) % sharers * granule<T>;

  Array<Spot, Tile::rows / span> taps;
  SF_UNROLL
  for (int i = 0; i < Tile::rows / span; ++i) {
    int rest = (first_row + in_line + i * span) / granule<T>;
    const int channel = group * a.group_channels / granule<T> + peel(rest, a.granules);
    Array<int, 3> offsets;
    SF_UNROLL
    for (int axis = 2; axis >= 0; --axis)
      offsets[axis] = peel(rest, a.window[axis]) * a.dilations[axis];
    taps[i] = {a.x_layout, offsets, static_cast<u32>(channel),
               rest == 0 && channel < a.x_layout.channels};
  }

  const i64 steps = (a.pixels + step_pixels - 1) / step_pixels;
  const auto begin = static_cast<int>(steps * split / a.splits);
  const auto end = static_cast<int>(steps * (split + 1) / a.splits);
  const int first_filter = (group * a.group_filters + first_column + in_line) / granule<T>;
  int pixel = begin * step_pixels + line;
  Tile tile;
  multiply_steps<true>(tile, end - begin, [&](char* left, char* right) {
    const StreamPlace place{a.stream, pixel};
    const bool exists = pixel < a.pixels;
    const Spot corner{a.x_layout, place.corner(a.stream).at, place.image * a.x_layout.image_step,
                      exists};
    left += line * tiled_line_bytes(true, Tile::rows, sizeof(T)) + in_line * sizeof(T);
    SF_UNROLL
    for (int i = 0; i < Tile::rows / span; ++i) {
      copy_granule(left + i * span * sizeof(T), a.x, a.x_layout, corner, taps[i]);
    }
    const Spot own{a.y_layout, place.at, place.image * a.y_layout.image_step, true};
    right += line * tiled_line_bytes(true, Tile::columns, sizeof(T)) + in_line * sizeof(T);
    SF_UNROLL
    for (int i = 0; i < Tile::columns; i += span) {
      if (Tile::columns < span && in_line >= Tile::columns) break;
      const int filter = first_filter + i / granule<T>;
      copy_granule(right + i * sizeof(T), a.y, own.offset + filter,
                   exists && filter < a.y_layout.channels);
    }
    pixel += step_pixels;
  });

  Wide<T>* const partials =
      static_cast<Wide<T>*>(a.partials) +
      ((split * a.groups.value + group) * a.group_filters + first_column) * a.rows + first_row;
  SF_UNROLL
  for (int j = 0; j < Tile::own_columns; ++j) {
    const int column = Tile::column_of(j);
    SF_UNROLL
    for (int i = 0; i < Tile::own_rows; ++i) {
      const int row = Tile::row_of(i);
      if (first_column + column < a.group_filters && first_row + row < a.rows)
        partials[column * a.rows + row] = tile.sums[i][j];
    }
  }
}

}  // namespace sf
