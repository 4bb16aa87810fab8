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

template <class W, int Rows, int Width>
HWY_NOINLINE void multiply_tiles(const Factors<W> f, Matrix<W> c, Matrix<const W> first,
                                 Range rows) {
  const hn::ScalableTag<W> d;
  for (int64_t vector = 0; vector < std::ssize(f.starts); vector += Width) {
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

/// The last tile is narrower, if that leaves fewer sums idle. Within the loop above, that call
/// would cost the widest tiles some of their registers.
template <class W, int Rows, int Width = tile_width(Rows, most_vectors)>
HWY_INLINE void multiply_rows(Factors<W> f, Matrix<W> c, Matrix<const W> first, Range rows) {
  if constexpr (can_narrow(Rows, Width)) {
    if (const std::size_t rest = f.starts.size() % Width; rest > 0 && rest <= Width / 2) {
      Factors<W> last = f;
      last.starts = f.starts.last(rest);
      f.starts = f.starts.first(f.starts.size() - rest);
      multiply_tiles<W, Rows, Width>(f, c, first, rows);
      return multiply_rows<W, Rows, Width / 2>(last, c, first, rows);
    }
  }
  multiply_tiles<W, Rows, Width>(f, c, first, rows);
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

/// Dots with a b that is packed weights. Terms take turns among as many sums as add_dot_tiles() has
/// lanes, which are then added up as store_totals() does. A tile takes one turn at a time, and so
/// skips through a piece of b; meanwhile it asks for the next piece in order.
template <class W>
class TurnedDots {
 public:
  void add(const Factors<W>& f, Matrix<W> c) {
    const int64_t terms = std::ssize(f.b_rows);
    const int64_t height = even_part(f.rows, most_rows, 1);
    const int64_t tiles = ceil_div(f.rows, height);
    turn_step_ = f.rows * width * lanes<W>;
    next_ = piece_of(f, 0, 0);
    for (int64_t k = 0; k < std::ssize(next_.rows); ++k) request(next_, k);
    for (int64_t vector = 0; vector < std::ssize(f.starts); vector += width) {
      for (int64_t first = 0; first < terms; first += piece_terms) {
        const Piece piece = std::exchange(next_, first + piece_terms < terms
                                                     ? piece_of(f, vector, first + piece_terms)
                                                     : piece_of(f, vector + width, 0));
        requested_ = 0;
        pace_ = (std::ssize(next_.rows) << fraction_bits) / (std::ssize(piece.rows) * tiles);
        for (int64_t row = 0; row < f.rows; row += height) {
          with_constant<most_rows>(std::min(height, f.rows - row), [&](auto rows) {
            add_piece<rows>({f.a.data + row * f.a.row_step + first, f.a.row_step}, piece,
                            first == 0, parts_ + row * width * lanes<W>);
          });
        }
      }
      for (int64_t i = 0; i < f.rows * width; ++i)
        add_to_row(total(parts_ + i * lanes<W>), f, c, i / width, vector + i % width);
    }
  }

 private:
  static constexpr hn::ScalableTag<W> d{};
  static constexpr int line_vectors = ScratchLayout::line_bytes / sizeof(W) / lanes<W>;
  static constexpr int width = std::clamp(line_vectors, 2, 4);
  /// A panel's row is one line of the cache.
  static constexpr int panels = (width + line_vectors - 1) / line_vectors;
  static constexpr int most_rows = std::min(sum_registers / width, 8);
  /// Two pieces fit the first-level cache.
  static constexpr int64_t piece_terms = 128;
  static constexpr int fraction_bits = 16;

  struct Piece {
    std::array<const W*, panels> columns;
    std::span<const int64_t> rows;
  };

  static Piece piece_of(const Factors<W>& f, int64_t vector, int64_t first) {
    Piece piece{{}, f.b_rows.subspan(first, std::min(std::ssize(f.b_rows) - first, piece_terms))};
    for (int i = 0; i < panels; ++i)
      piece.columns[i] =
          f.b + f.starts[std::min(vector + int64_t{i} * line_vectors, std::ssize(f.starts) - 1)];
    return piece;
  }

  static HWY_INLINE void request(const Piece& piece, int64_t term) {
    SAILFIN_UNROLL
    for (const W* const column : piece.columns) prefetch(column, piece.rows[term]);
  }

  template <int Rows>
  HWY_NOINLINE void add_piece(Matrix<const W> a, const Piece piece, bool is_first, W* parts) {
    const Piece next = next_;
    const int64_t pace = pace_;
    int64_t requested = requested_;
    for (int64_t turn = 0; turn < lanes<W>; ++turn, parts += turn_step_) {
      const auto part = [&](int r) { return parts + r * width * lanes<W>; };
      Sums<W, Rows, width> sums;
      is_first ? sums.clear() : sums.load_rows(part);
      for (int64_t k = turn; k < std::ssize(piece.rows); k += lanes<W>, requested += pace) {
        request(next, requested >> fraction_bits);
        sums.add_outer_product([&](int r) { return a.data[r * a.row_step + k]; },
                               [&](int v) {
                                 return piece.columns[v / line_vectors] + piece.rows[k] +
                                        v % line_vectors * lanes<W>;
                               });
      }
      sums.store_rows(part);
    }
    requested_ = requested;
  }

  template <int64_t Turns = lanes<W>>
  [[nodiscard]] HWY_INLINE hn::Vec<hn::ScalableTag<W>> total(const W* part) const {
    if constexpr (Turns == 1) {
      return hn::LoadU(d, part);
    } else {
      return total<Turns / 2>(part) + total<Turns / 2>(part + Turns / 2 * turn_step_);
    }
  }

  HWY_ALIGN W parts_[lanes<W> * few_pixels * width * lanes<W>];  ///< [turn][row][column]
  int64_t turn_step_;
  Piece next_;
  int64_t requested_;  ///< Of its terms, in fixed point, as is the pace.
  int64_t pace_;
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
    for_each_height<multiply_heights>({0, factors.rows}, [&](auto height, Range rows) HWY_ATTR {
      multiply_rows<W, height>(slice, c, first, rows);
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
  TurnedDots<W> dots;
  dots.add(factors, c);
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
