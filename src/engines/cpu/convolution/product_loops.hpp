// The matrix products of MatrixLoops.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_PRODUCT_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_PRODUCT_LOOPS
#undef SAILFIN_CPU_CONVOLUTION_PRODUCT_LOOPS
#else
#define SAILFIN_CPU_CONVOLUTION_PRODUCT_LOOPS
#endif

#include "engines/cpu/convolution/matrix_loops.hpp"
#include "engines/cpu/convolution/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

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

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
