#include "engines/cpu/convolution/matrix_loops.hpp"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/convolution/matrix_loops.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/convolution/tiles.hpp"

#ifndef SAILFIN_CPU_MATRIX_TILES
#define SAILFIN_CPU_MATRIX_TILES
namespace sailfin::impl::cpu {
namespace {

/// The rows of the tiles of each product. A tile takes what is too few for the one before it.
constexpr std::array multiply_heights{6, 4, 2, 1};
constexpr std::array dot_heights{3, 2, 1};

constexpr int tile_width(int rows, int64_t most_vectors) {
  return static_cast<int>(std::min<int64_t>((rows == 2 ? 4 : 6) * most_vectors / rows, 8));
}

/// Whether a tile of half that width has the sums to hide their latency.
constexpr bool can_narrow(int rows, int width) { return rows * (width / 2) >= 4; }

/// The rows of b that a tile takes at once, so that its part of them stays in the first cache.
constexpr int64_t depth_slice = 192;

}  // namespace
}  // namespace sailfin::impl::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

/// A list's entries from `first` on. The last is repeated, so that every tile is whole.
template <int Count>
HWY_INLINE std::array<int64_t, Count> entries(std::span<const int64_t> list, int64_t first) {
  std::array<int64_t, Count> some{};
  SAILFIN_UNROLL
  for (int i = 0; i < Count; ++i) some[i] = list[std::min(first + i, std::ssize(list) - 1)];
  return some;
}

template <class W, int Rows, int Width>
HWY_INLINE void add_outer_products(Sums<W, Rows, Width>& sums, const Factors<W>& f, int64_t row,
                                   const std::array<int64_t, std::size_t{Width}>& starts) {
  const W* a = f.a.data + row * f.a.row_step;
  for (const int64_t offset : f.b_rows) {
    sums.add_outer_product([&](int r) { return a[r * f.a.row_step]; },
                           [&](int v) { return f.b + starts[v] + offset; });
    a += f.a.column_step;
  }
}

template <class W, int Rows, int Width = tile_width(Rows, most_vectors)>
HWY_NOINLINE void multiply_tiles(const Factors<W> f, Matrix<W> c, Matrix<const W> first,
                                 Range rows) {
  const hn::ScalableTag<W> d;
  for (int64_t vector = 0; vector < std::ssize(f.starts); vector += Width) {
    if constexpr (can_narrow(Rows, Width)) {
      if (std::ssize(f.starts) - vector <= Width / 2) {
        return multiply_tiles<W, Rows, Width / 2>(
            {f.a, f.rows, f.b, f.b_rows, f.starts.subspan(vector)}, c, first, rows);
      }
    }
    const auto starts = entries<Width>(f.starts, vector);
    for (int64_t row = rows.begin; row < rows.end; row += Rows) {
      Sums<W, Rows, Width> sums;
      SAILFIN_UNROLL
      for (int i = 0; i < Rows * Width; ++i) {
        const int64_t r = row + i / Width;
        sums.at[i / Width][i % Width] =
            first.data != nullptr ? hn::Set(d, first.data[r * first.row_step])
                                  : hn::LoadU(d, c.data + r * c.row_step + starts[i % Width]);
      }
      add_outer_products(sums, f, row, starts);
      SAILFIN_UNROLL
      for (int i = 0; i < Rows * Width; ++i) {
        hn::StoreU(sums.at[i / Width][i % Width], d,
                   c.data + (row + i / Width) * c.row_step + starts[i % Width]);
      }
    }
  }
}

/// Stores the sum of each vector's lanes, and then up to a vector of no use. It adds neighbours
/// first, then neighbouring pairs, and so on.
template <class W, int Count, int64_t Lanes = lanes<W>>
HWY_INLINE void store_totals(const hn::Vec<hn::ScalableTag<W>> (&vectors)[Count], W* totals) {
  const hn::ScalableTag<W> d;
  if constexpr (Lanes == 1) {
    SAILFIN_UNROLL
    for (int v = 0; v < Count; ++v) hn::StoreU(vectors[v], d, totals + v * lanes<W>);
  } else {
#if HWY_TARGET != HWY_SCALAR
    constexpr int half = (Count + 1) / 2;
    hn::Vec<hn::ScalableTag<W>> pairs[half];
    SAILFIN_UNROLL
    for (int v = 0; v < half; ++v) {
      const auto low = vectors[2 * v];
      const auto high = vectors[std::min(2 * v + 1, Count - 1)];
      pairs[v] = hn::ConcatEven(d, high, low) + hn::ConcatOdd(d, high, low);
    }
    store_totals<W, half, Lanes / 2>(pairs, totals);
#endif
  }
}

/// Short rows of b are read across, which the hardware does not follow.
template <class W, std::size_t Count>
HWY_INLINE void prefetch_short_rows(const Factors<W>& f,
                                    const std::array<int64_t, Count>& offsets) {
  if (f.starts.back() >= 256) return;
  for (const int64_t offset : offsets) {
    for (int64_t i = 0; i <= f.starts.back(); i += ScratchLayout::line_bytes / sizeof(W))
      prefetch(f.b + offset + i, 2 * (offsets.back() - offsets[0]));
  }
}

template <class W, int Rows, int Width = tile_width(Rows, most_vectors)>
HWY_NOINLINE void add_dot_tiles(const Factors<W> f, Matrix<W> c, Range rows) {
  const hn::ScalableTag<W> d;
  const auto whole = f.starts.first(f.starts.size() - (f.spare_lanes > 0 ? 1 : 0));
  for (int64_t column = 0; column < std::ssize(f.b_rows); column += Width) {
    if constexpr (can_narrow(Rows, Width)) {
      if (std::ssize(f.b_rows) - column <= Width / 2) {
        return add_dot_tiles<W, Rows, Width / 2>(
            {f.a, f.rows, f.b, f.b_rows.subspan(column), f.starts, f.spare_lanes},
            {c.data + column * c.column_step, c.row_step, c.column_step}, rows);
      }
    }
    const auto offsets = entries<Width>(f.b_rows, column);
    if (Rows == 1) prefetch_short_rows(f, offsets);
    for (int64_t row = rows.begin; row < rows.end; row += Rows) {
      Sums<W, Rows, Width> sums;
      sums.clear();
      const auto add = [&](int64_t start, auto... count) HWY_ATTR __attribute__((always_inline)) {
        Sums<W, Rows, 1> own;
        SAILFIN_UNROLL
        for (int r = 0; r < Rows; ++r)
          own.at[r][0] = load(d, f.a.data + (row + r) * f.a.row_step + start, count...);
        SAILFIN_UNROLL
        for (int v = 0; v < Width; ++v) {
          const auto other = load(d, f.b + offsets[v] + start, count...);
          SAILFIN_UNROLL
          for (int r = 0; r < Rows; ++r)
            sums.at[r][v] = hn::MulAdd(own.at[r][0], other, sums.at[r][v]);
        }
      };
      for (const int64_t start : whole) add(start);
      if (f.spare_lanes > 0) add(f.starts.back(), lanes<W> - f.spare_lanes);
      W totals[Rows][Width + lanes<W>];
      SAILFIN_UNROLL
      for (int r = 0; r < Rows; ++r) store_totals<W>(sums.at[r], totals[r]);
      const int64_t count = std::min<int64_t>(Width, std::ssize(f.b_rows) - column);
      for (int r = 0; r < Rows; ++r) {
        W* const to = c.data + (row + r) * c.row_step + column * c.column_step;
        for (int64_t i = 0; i < count; ++i) to[i * c.column_step] += totals[r][i];
      }
    }
  }
}

/// Adds one of a product's vectors, without spare lanes, to a row of c.
template <class W>
HWY_NOINLINE void add_to_row(hn::Vec<hn::ScalableTag<W>> values, const Factors<W>& f, Matrix<W> c,
                             int64_t row, int64_t vector) {
  const hn::ScalableTag<W> d;
  const int64_t count = (std::ssize(f.starts) - vector) * lanes<W> - f.spare_lanes;
  if (count <= 0) return;
  W* const to = c.data + row * c.row_step + vector * lanes<W> * c.column_step;
  if (c.column_step == 1 && count >= lanes<W>) return store(d, load(d, to) + values, to);
  W each[lanes<W>];
  hn::StoreU(values, d, each);
  for (int64_t i = 0; i < std::min(count, lanes<W>); ++i) to[i * c.column_step] += each[i];
}

/// Dots with a b whose vectors hold columns. Terms take turns among as many sums as add_dot_tiles()
/// has lanes, which are then added up as store_totals() does. Registers cannot hold all of those,
/// so they hold b instead. That is then read in order, as memory is fastest.
template <class W>
class TurnedDots {
 public:
  /// Two lines of the cache, which in packed weights are two streams.
  static constexpr int width =
      std::min<int>(2 * ScratchLayout::line_bytes / sizeof(W) / lanes<W>, 4);
  static constexpr int64_t most_rows = 8;

  HWY_NOINLINE void add(const Factors<W> f, Matrix<W> c, int64_t row, int64_t vector) {
    const auto starts = entries<width>(f.starts, vector);
    const int64_t rows = std::min(f.rows - row, most_rows);
    const int64_t terms = std::ssize(f.b_rows);
    const int64_t turn_step = rows * width * lanes<W>;
    std::fill_n(parts_, lanes<W> * turn_step, W{0});
    const auto add_rounds = [&]<int Rounds>(std::integral_constant<int, Rounds>,
                                            int64_t first) HWY_ATTR __attribute__((always_inline)) {
      W* part = parts_;
      for (int64_t k = first; k < std::min(first + lanes<W>, terms); ++k) {
        Sums<W, Rounds, width> b;
        SAILFIN_UNROLL
        for (int i = 0; i < Rounds * width; ++i) {
          const W* const from = f.b + starts[i % width] + f.b_rows[k + i / width * lanes<W>];
          b.at[i / width][i % width] = hn::LoadU(d, from);
          if (i * lanes<W> % line == 0) prefetch(from, lines_ahead * line);
        }
        const W* a = f.a.data + row * f.a.row_step + k;
        for (int64_t r = 0; r < rows; ++r, a += f.a.row_step, part += width * lanes<W>) {
          Sums<W, 1, width> sums;
          sums.load_rows([&](int) { return part; });
          SAILFIN_UNROLL
          for (int i = 0; i < Rounds * width; ++i) {
            auto& sum = sums.at[0][i % width];
            sum = hn::MulAdd(hn::Set(d, a[i / width * lanes<W>]), b.at[i / width][i % width], sum);
          }
          sums.store_rows([&](int) { return part; });
        }
      }
    };
    int64_t k = 0;
    // With more rows, storing each sum for every term would take longer than memory does.
    for (; rows > 3 && k + 2 * lanes<W> <= terms; k += 2 * lanes<W>)
      add_rounds(std::integral_constant<int, 2>{}, k);
    for (; k < terms; k += lanes<W>) add_rounds(std::integral_constant<int, 1>{}, k);
    for (int64_t i = 0; i < rows * width; ++i)
      add_to_row(total(parts_ + i * lanes<W>, turn_step), f, c, row + i / width,
                 vector + i % width);
  }

 private:
  static constexpr hn::ScalableTag<W> d{};
  static constexpr int64_t line = ScratchLayout::line_bytes / sizeof(W);
  static constexpr int64_t lines_ahead = 20;

  template <int64_t Turns = lanes<W>>
  [[nodiscard]] static HWY_INLINE hn::Vec<hn::ScalableTag<W>> total(const W* part, int64_t step) {
    if constexpr (Turns == 1) {
      return hn::LoadU(d, part);
    } else {
      return total<Turns / 2>(part, step) + total<Turns / 2>(part + Turns / 2 * step, step);
    }
  }

  HWY_ALIGN W parts_[lanes<W> * most_rows * width * lanes<W>];  ///< [turn][row][column]
};

template <class W, int Rows>
HWY_NOINLINE void add_product_tiles(const Factors<W> f, Matrix<W> c, Range rows) {
  constexpr int width = tile_width(Rows, most_vectors);
  for (int64_t vector = 0; vector < std::ssize(f.starts); vector += width) {
    const auto starts = entries<width>(f.starts, vector);
    for (int64_t row = rows.begin; row < rows.end; row += Rows) {
      Sums<W, Rows, width> sums;
      sums.clear();
      add_outer_products(sums, f, row, starts);
      SAILFIN_UNROLL
      for (int i = 0; i < Rows * width; ++i)
        add_to_row(sums.at[i / width][i % width], f, c, row + i / width, vector + i % width);
    }
  }
}

/// Calls visit(std::integral_constant, rows) for each height of tile that gets some.
template <auto Heights, std::size_t Next = 0, class Visit>
void for_each_height(Range rows, const Visit& visit) {
  if constexpr (Next < Heights.size()) {
    const int64_t end = rows.end - (rows.end - rows.begin) % Heights[Next];
    if (end > rows.begin)
      visit(std::integral_constant<int, Heights[Next]>{}, Range{rows.begin, end});
    for_each_height<Heights, Next + 1>({end, rows.end}, visit);
  }
}

template <class W>
void multiply(const Factors<W>& factors, Matrix<W> c, Matrix<const W> first) {
  const int64_t depth = std::ssize(factors.b_rows);
  for (int64_t k = 0; k < depth || first.data != nullptr; k += depth_slice) {
    Factors<W> slice = factors;
    slice.a.data += k * factors.a.column_step;
    slice.b_rows = factors.b_rows.subspan(k, std::min(depth - k, depth_slice));
    for_each_height<multiply_heights>({0, factors.rows}, [&](auto height, Range rows) {
      multiply_tiles<W, height>(slice, c, first, rows);
    });
    first.data = nullptr;
  }
}

template <class W>
void add_dots(const Factors<W>& factors, Matrix<W> c) {
  for_each_height<dot_heights>({0, factors.rows}, [&](auto height, Range rows) {
    add_dot_tiles<W, height>(factors, c, rows);
  });
}

template <class W>
void add_turned_dots(const Factors<W>& factors, Matrix<W> c) {
  using Dots = TurnedDots<W>;
  Dots dots;
  for (int64_t vector = 0; vector < std::ssize(factors.starts); vector += Dots::width) {
    for (int64_t row = 0; row < factors.rows; row += Dots::most_rows)
      dots.add(factors, c, row, vector);
  }
}

template <class W>
void add_products(const Factors<W>& factors, Matrix<W> c) {
  for_each_height<multiply_heights>({0, factors.rows}, [&](auto height, Range rows) {
    add_product_tiles<W, height>(factors, c, rows);
  });
}

enum class Move : std::uint8_t { read, write, add };

/// One vector, or the first `count` lanes of one.
template <Move How, class W, class T, class... Count>
HWY_INLINE void move_vector(T* tensor, W* buffer, Count... count) {
  const hn::ScalableTag<W> d;
  if constexpr (How == Move::read) {
    store(d, load(d, tensor, count...), buffer, count...);
  } else if constexpr (How == Move::write) {
    store(d, load(d, buffer, count...), tensor, count...);
  } else {
    store(d, load(d, buffer, count...) + load(d, tensor, count...), tensor, count...);
  }
}

template <Move How, class W, class T>
HWY_INLINE void move_run(T* tensor, W* buffer, Copy::Axis run, bool in_vectors) {
  if (in_vectors) {
    int64_t i = 0;
    for (; i + lanes<W> <= run.size; i += lanes<W>) move_vector<How>(tensor + i, buffer + i);
    if (i == run.size) return;
    if (How == Move::add || i == 0) return move_vector<How>(tensor + i, buffer + i, run.size - i);
    return move_vector<How>(tensor + run.size - lanes<W>, buffer + run.size - lanes<W>);
  }
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  if (How == Move::read && run.step == 2 && run.buffer_step == 1) {
    const hn::ScalableTag<W> d;
    // Nothing need follow the last element.
    for (; done + lanes<W> < run.size; done += lanes<W>) {
      const T* const pairs = tensor + 2 * done;
      store(d, hn::ConcatEven(d, load(d, pairs + lanes<W>), load(d, pairs)), buffer + done);
    }
  }
#endif
#pragma GCC unroll 2
  for (int64_t i = done; i < run.size; ++i) {
    T& element = tensor[i * run.step];
    W& value = buffer[i * run.buffer_step];
    if constexpr (How == Move::read) {
      value = static_cast<W>(element);
    } else if constexpr (std::is_class_v<T>) {
      element = T::round(How == Move::add ? value + static_cast<W>(element) : value);
    } else {
      element = How == Move::add ? value + element : value;
    }
  }
}

template <Move How, class W, class T>
HWY_NOINLINE HWY_FLATTEN void move_elements(T* tensor, W* buffer, const Copy& copy) {
  const Copy::Axis run = copy.axes.back();
  const bool in_vectors = copy.moves_vectors();
  copy.for_each_run([&](int64_t there, int64_t here) HWY_ATTR {
    move_run<How>(tensor + there, buffer + here, run, in_vectors);
  });
}

template <class W>
HWY_FLATTEN void add_scaled(const W* buffer, W factor, const Copy& copy, W* tensor) {
  const hn::ScalableTag<W> d;
  const auto factors = hn::Set(d, factor);
  const Copy::Axis run = copy.axes.back();
  const int64_t in_vectors = copy.moves_vectors() ? run.size / lanes<W> * lanes<W> : 0;
  copy.for_each_run([&](int64_t there, int64_t here) HWY_ATTR {
    W* const to = tensor + there;
    const W* const from = buffer + here;
    int64_t i = 0;
    for (; i < in_vectors; i += lanes<W>)
      store(d, hn::MulAdd(load(d, from + i), factors, load(d, to + i)), to + i);
    for (; i < run.size; ++i) to[i * run.step] += factor * from[i * run.buffer_step];
  });
}

/// Calls use(the tensor's elements), for any type whose sums are W.
template <class W, class Use>
void with_elements(void* tensor, DType type, const Use& use) {
  if constexpr (std::is_same_v<W, float>) {
    if (type == DType::f16) return use(static_cast<Half*>(tensor));
    if (type == DType::bf16) return use(static_cast<BFloat*>(tensor));
  }
  use(static_cast<W*>(tensor));
}

template <Move How, class W>
void move(void* tensor, DType type, const Copy& copy, W* buffer) {
  with_elements<W>(tensor, type, [&](auto* elements) {
    move_elements<How>(elements, buffer, copy.in_loop_order());
  });
}

/// For some vectors of one window. Four sums hide each other's latency.
template <int Vectors, class W, class T, class... Count>
HWY_INLINE void add_lane_sum(const T* x, const std::array<Copy::Axis, 3>& taps, const W* weights,
                             W* result, Count... count) {
  constexpr int ways = 4 / Vectors;
  const hn::ScalableTag<W> d;
  const auto& [slices, rows, run] = taps;
  Sums<W, ways, Vectors> sums;
  sums.clear();
  for (int64_t slice = 0; slice < slices.size; ++slice) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const T* line = x + slice * slices.step + row * rows.step;
      const W* factors = weights + slice * slices.buffer_step + row * rows.buffer_step;
      const auto add_tap = [&](int way) HWY_ATTR __attribute__((always_inline)) {
        SAILFIN_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          sums.at[way][v] = hn::MulAdd(load(d, line + v * lanes<W>, count...),
                                       load(d, factors + v * lanes<W>, count...), sums.at[way][v]);
        }
        line += run.step;
        factors += run.buffer_step;
      };
      int64_t left = run.size;
      for (; left >= ways; left -= ways) {
        SAILFIN_UNROLL
        for (int way = 0; way < ways; ++way) add_tap(way);
      }
      SAILFIN_UNROLL
      for (int way = 0; way < ways - 1; ++way) {
        if (way < left) add_tap(way);
      }
    }
  }
  SAILFIN_UNROLL
  for (int i = Vectors; i < ways * Vectors; ++i)
    sums.at[0][i % Vectors] = sums.at[0][i % Vectors] + sums.at[i / Vectors][i % Vectors];
  sums.add_row_to(0, result);
}

template <int Vectors = 4, class W, class T>
HWY_INLINE void add_window(const T* x, const std::array<Copy::Axis, 3>& taps, int64_t channels,
                           const W* weights, W* result) {
  constexpr int64_t width = Vectors * lanes<W>;
  for (; channels >= width; channels -= width, x += width, weights += width, result += width)
    add_lane_sum<Vectors>(x, taps, weights, result);
  if constexpr (Vectors > 1) {
    add_window<Vectors / 2>(x, taps, channels, weights, result);
  } else if (channels > 0) {
    add_lane_sum<1>(x, taps, weights, result, channels);
  }
}

template <class W, class T>
HWY_NOINLINE void add_lane_sums_of(const T* x, const Copy& windows, const W* weights, W* results) {
  const int64_t channels = windows.axes[0].size;
  const Copy::Axis pixels = windows.axes.back();
  std::array taps{windows.axes[1], windows.axes[2], windows.axes[3]};
  if (taps[2].size < taps[1].size) std::swap(taps[1], taps[2]);
  // Long rows of taps take turns, so that x is read in order and their weights stay close.
  const Copy::Axis turns = taps[2].size >= 16 ? std::exchange(taps[1], {}) : Copy::Axis{};
  // So do a few long runs of channels at a time.
  const Copy::Axis run = taps[2];
  const int64_t part = channels >= 64 ? even_part(run.size, 12, 1) : run.size;
  for (int64_t turn = 0; turn < turns.size; ++turn) {
    for (int64_t tap = 0; tap < run.size; tap += part) {
      taps[2].size = std::min(part, run.size - tap);
      const T* const first = x + windows.offset + turn * turns.step + tap * run.step;
      const W* const factors =
          weights + windows.buffer_offset + turn * turns.buffer_step + tap * run.buffer_step;
      for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
        add_window(first + pixel * pixels.step, taps, channels, factors,
                   results + pixel * pixels.buffer_step);
      }
    }
  }
}

template <class W>
void add_lane_sums(void* x, DType type, const Copy& windows, const W* weights, W* results) {
  with_elements<W>(x, type,
                   [&](auto* elements) { add_lane_sums_of(elements, windows, weights, results); });
}

template <class W>
void spread_lanes(const W* dy, const Copy& windows, const W* weights, W* dx) {
  const hn::ScalableTag<W> d;
  auto [channels, slices, rows, run, pixels] = windows.axes;
  if (run.size < 4 && run.size < rows.size) std::swap(rows, run);
  for (int64_t line = 0; line < slices.size * rows.size; ++line) {
    const int64_t slice = line / rows.size;
    const int64_t row = line % rows.size;
    const W* const factors =
        weights + windows.buffer_offset + slice * slices.buffer_step + row * rows.buffer_step;
    for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
      W* const sums =
          dx + windows.offset + slice * slices.step + row * rows.step + pixel * pixels.step;
      for (int64_t i = 0; i < channels.size; i += lanes<W>) {
        const auto value = load(d, dy + pixel * pixels.buffer_step + i);
        for (int64_t tap = 0; tap < run.size; ++tap) {
          W* const sum = sums + tap * run.step + i;
          store(d, hn::MulAdd(value, load(d, factors + tap * run.buffer_step + i), load(d, sum)),
                sum);
        }
      }
    }
  }
}

template <class W, int Pixels>
HWY_NOINLINE void slide_tile(const W* x, const Copy& windows, const W* weights, W* results) {
  // Both buffers have one line of the cache for a pixel or a tap.
  constexpr int64_t step = ScratchLayout::line_bytes / sizeof(W);
  const auto [channels, slices, rows, run, pixels] = windows.axes;
  for (int64_t i = 0; i < channels.size; i += lanes<W>) {
    Sums<W, Pixels, 1> sums;
    sums.load_rows([&](int r) { return results + r * step + i; });
    for (int64_t slice = 0; slice < slices.size; ++slice) {
      for (int64_t row = 0; row < rows.size; ++row) {
        const W* line = x + windows.offset + slice * slices.step + row * rows.step + i;
        const W* factor = weights + windows.buffer_offset + slice * slices.buffer_step +
                          row * rows.buffer_step + i;
        for (int64_t tap = 0; tap < run.size; ++tap, line += step, factor += step)
          sums.add_lane_products([&](int r) { return line + r * step; }, factor);
      }
    }
    sums.store_rows([&](int r) { return results + r * step + i; });
  }
}

template <class W>
void slide_lanes(const W* x, const Copy& windows, const W* weights, W* results) {
  with_constant<most_sliding_pixels>(windows.axes.back().size, [&](auto pixels) {
    slide_tile<W, pixels>(x, windows, weights, results);
  });
}

template <class W>
void write(W* buffer, const Copy& copy, void* tensor, DType type, bool accumulate) {
  (accumulate ? move<Move::add, W> : move<Move::write, W>)(tensor, type, copy, buffer);
}

template <class W>
bool has_nan(const W* values, int64_t count) {
  const hn::ScalableTag<W> d;
  auto found = hn::FirstN(d, 0);
  for (int64_t i = 0; i < count; i += lanes<W>)
    found = hn::Or(found, hn::IsNaN(hn::LoadU(d, values + i)));
  return !hn::AllFalse(d, found);
}

template <class W>
constexpr MatrixLoops<W> loops{{lanes<W>, sizeof(W), most_vectors},
                               multiply<W>,
                               add_dots<W>,
                               add_turned_dots<W>,
                               add_products<W>,
                               move<Move::read, W>,
                               write<W>,
                               add_scaled<W>,
                               add_lane_sums<W>,
                               spread_lanes<W>,
                               slide_lanes<W>,
                               has_nan<W>};

}  // namespace

std::pair<const MatrixLoops<float>*, const MatrixLoops<double>*> matrix_loops() {
#if HWY_HAVE_FLOAT64
  return {&loops<float>, &loops<double>};
#else
  return {&loops<float>, nullptr};
#endif
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(matrix_loops);

template <class W>
const MatrixLoops<W>* MatrixLoops<W>::dispatched() {
  return std::get<const MatrixLoops*>(HWY_DYNAMIC_DISPATCH(matrix_loops)());
}

template struct MatrixLoops<float>;
template struct MatrixLoops<double>;

namespace {

/// That many columns, with the idle ones of their last tile.
int64_t tiled_columns(int64_t columns, int height, int width) {
  int last = width;
  while (can_narrow(height, last) && (columns - 1) % width < last / 2) last /= 2;
  return (ceil_div(columns, width) - 1) * width + last;
}

}  // namespace

Work multiply_work(int64_t rows, double depth, int64_t vectors, const Registers& registers) {
  Work work{.setups = 1};
  for (const int height : multiply_heights) {
    const int width = tile_width(height, registers.most_vectors);
    const int64_t columns = tiled_columns(vectors, height, width);
    // A low tile waits for its loads, as does a narrow one.
    work.add({.multiply_adds = product(depth, std::max<int64_t>(columns * std::max(height, 2), 8)),
              .vectors = product(height, columns),
              .loops = product(2, ceil_div(vectors, width))},
             product(rows / height));
    rows %= height;
  }
  return work;
}

Work dot_work(int64_t rows, int64_t b_rows, double vectors, const Registers& registers) {
  Work work{.setups = 1};
  for (const int height : dot_heights) {
    const int width = tile_width(height, registers.most_vectors);
    const int64_t columns = tiled_columns(b_rows, height, width);
    work.add({.multiply_adds = product(vectors, std::max<int64_t>(columns * (height + 1), 10)),
              .elements = product(2, height, columns),
              .loops = product(2, ceil_div(b_rows, width))},
             product(rows / height));
    rows %= height;
  }
  return work;
}

}  // namespace sailfin::impl::cpu
#endif
