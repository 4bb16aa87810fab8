// Depthwise tiles that load each source of a row once, for all the windows that have it.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_SLIDING_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_SLIDING_TILES
#undef SAILFIN_CPU_CONVOLUTION_SLIDING_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_SLIDING_TILES
#endif

#include "engines/cpu/convolution/passes.hpp"
#include "engines/cpu/convolution/row_addresses.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Adds some neighbouring taps, whose weights are `step` apart.
template <int Stride, int Taps, class W, int Vectors>
HWY_INLINE void slide_taps(Sums<W, sliding_pixels, Vectors>& sums, const W* const* sources,
                           int64_t channel, const W* weights, int64_t step) {
  Sums<W, Taps, Vectors> factors;
  factors.load_rows([&](int tap) { return weights + tap * step; });
  SAILFIN_UNROLL
  for (int i = 0; i < (sliding_pixels - 1) * Stride + Taps; ++i) {
    SAILFIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (i % Stride >= Taps) continue;
      const auto value = hn::LoadU(sums.d, sources[i] + channel + v * lanes<W>);
      SAILFIN_UNROLL
      for (int pixel = 0; pixel < sliding_pixels; ++pixel) {
        if (const int tap = i - pixel * Stride; tap >= 0 && tap < Taps)
          sums.at[pixel][v] = hn::MulAdd(value, factors.at[tap][v], sums.at[pixel][v]);
      }
    }
  }
}

/// A row of the window. `Taps` is its length, or 0 for any, here and below.
template <int Stride, int Taps, class W, int Vectors>
HWY_INLINE void slide_row(Sums<W, sliding_pixels, Vectors>& sums, const W* const* sources,
                          int64_t channel, const W* weights, int64_t step, int64_t window) {
  if constexpr (Taps > 0) {
    slide_taps<Stride, Taps>(sums, sources, channel, weights, step);
  } else {
    int64_t tap = 0;
    for (; tap + 4 <= window; tap += 4)
      slide_taps<Stride, 4>(sums, sources + tap, channel, weights + tap * step, step);
    for (; tap < window; ++tap)
      slide_taps<Stride, 1>(sums, sources + tap, channel, weights + tap * step, step);
  }
}

template <class W, int Stride, int Taps, int Vectors>
HWY_NOINLINE void slide_tiles(const ResultRows<W>& given, const ResultRow<W>& own,
                              const Pass<W>& pass, Range columns) {
  const ResultRows<W> rows = given;
  const ResultRow<W> row = own;
  const Results<W> results{row, pass};
  const int64_t step = rows.is_reversed ? -pass.weights.tap_step : pass.weights.tap_step;
  const W* const all =
      pass.weights.data + (row.first_tap - (rows.is_reversed ? rows.taps - 1 : 0)) * step;
  const int64_t window = Taps > 0 ? Taps : rows.tap_steps[1];
  const int64_t length = rows.source_steps[1];
  const int64_t ahead = row.rows > 0 ? rows.ahead : 0;
  const int64_t origin = pass.depth.begin;
  for (int64_t first = 0; first < row.pixels; first += sliding_pixels) {
    const W* const* const top = row.sources + first * Stride;
    const W* const* const bottom = top + std::max<int64_t>(row.rows - 1, 0) * length + Stride / 2;
    for (int64_t column = columns.begin; column < columns.end; column += Vectors * lanes<W>) {
      Sums<W, sliding_pixels, Vectors> sums;
      results.load(sums, first, column);
      const int64_t channel = origin + column;
      const auto add_plane = [&](const W* const* sources, const W* weights) HWY_ATTR
          __attribute__((always_inline)) {
            for (int64_t left = row.rows; left > 0;
                 --left, sources += length, weights += window * step) {
              slide_row<Stride, Taps>(sums, sources, channel, weights, step, window);
            }
          };
      if (ahead != 0 && column % (ScratchLayout::line_bytes / sizeof(W)) == 0) {
        SAILFIN_UNROLL
        for (int i = 0; i < sliding_pixels * Stride; ++i) {
          prefetch(bottom[i], channel + ahead);
          if (Stride > 1) prefetch(bottom[i], channel + 2 * ahead);
        }
      }
      add_plane(top, all + column);
      for (int64_t plane = 1; HWY_UNLIKELY(plane < row.planes); ++plane)
        add_plane(top + plane * rows.source_steps[0],
                  all + plane * rows.tap_steps[0] * step + column);
      results.store(sums, first, column);
    }
  }
}

template <class W, int Stride, int Vectors>
auto sliding_loop(int64_t window) {
  // The usual windows get loops of their own, but not in f64, which would take long to compile.
  if constexpr (std::is_same_v<W, float>) {
    if (window == 3) return slide_tiles<W, Stride, 3, Vectors>;
    if (window == 5) return slide_tiles<W, Stride, 5, Vectors>;
    if (window == 7 && Stride == 1) return slide_tiles<W, 1, 7, Vectors>;
  }
  return slide_tiles<W, Stride, 0, Vectors>;
}

template <class W>
void slide_rows(const ResultRows<W>& rows, const Pass<W>& pass) {
  constexpr int widest = most_vectors / 2;
  const int64_t window = rows.tap_steps[1];
  const auto wide =
      rows.stride == 1 ? sliding_loop<W, 1, widest>(window) : sliding_loop<W, 2, widest>(window);
  const auto narrow =
      rows.stride == 1 ? sliding_loop<W, 1, 1>(window) : sliding_loop<W, 2, 1>(window);
  const int64_t whole = pass.vectors / widest * widest * lanes<W>;
  for (const ResultRow<W>& row : rows.all) {
    wide(rows, row, pass, {0, whole});
    if (pass.vectors % widest != 0) narrow(rows, row, pass, {whole, whole + lanes<W>});
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
