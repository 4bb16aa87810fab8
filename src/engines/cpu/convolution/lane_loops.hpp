// The loops of MatrixLoops in which each lane is a channel by itself.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_LANE_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_LANE_LOOPS
#undef SAILFIN_CPU_CONVOLUTION_LANE_LOOPS
#else
#define SAILFIN_CPU_CONVOLUTION_LANE_LOOPS
#endif

#include "engines/cpu/convolution/copy_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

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

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
