// The loops that multiply in fprop and dgrad. This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_PIXEL_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#undef SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#endif

#include <cmath>

#include "engines/cpu/convolution/lookahead.hpp"
#include "engines/cpu/convolution/passes.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

inline constexpr int short_rows = 4;

constexpr int pixel_rows(int vectors) { return std::min(sum_registers / vectors, 8); }

template <class W, int Rows, int Vectors>
HWY_INLINE void add_tap(Sums<W, Rows, Vectors>& sums, const W* const* list, const Panel<W>& panel,
                        const W* weights, Range depth, const auto& meanwhile) {
  const W* sources[Rows];
  SAILFIN_UNROLL
  for (int r = 0; r < Rows; ++r) sources[r] = list[r];
#pragma GCC unroll 2
  for (int64_t k = depth.begin; k < depth.end; ++k, weights += panel.depth_step) {
    meanwhile();
    sums.add_outer_product([&](int r) { return sources[r][k]; },
                           [&](int v) { return weights + (v == 0 ? 0 : panel.vector_offsets[v]); });
  }
}

/// A filler times an infinite or NaN source would be NaN, so this tile leaves those products out.
/// It adds the rest in the same order.
template <class W, int Rows>
HWY_NOINLINE void multiply_without_fillers(const Phase<W>& phase, const Pass<W>& pass,
                                           int64_t first) {
  const hn::ScalableTag<W> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  const Panel<W>& panel = pass.weights;
  const Results<W> results{phase, pass};
  for (int64_t v = 0; v < pass.vectors; ++v) {
    const int64_t column = v * lanes<W>;
    Sums<W, Rows, 1> sums;
    results.load(sums, first, column);
    for (int64_t slice = pass.depth.begin; slice < pass.depth.end; slice += pass.depth_slice) {
      for (int64_t tap = 0; tap < phase.taps; ++tap) {
        const W* const* const sources = phase.sources + tap * phase.pitch + first;
        const W* const weights =
            panel.data + phase.tap_numbers[tap] * panel.tap_step + panel.vector_offsets[v];
        for (int64_t k = slice; k < std::min(slice + pass.depth_slice, pass.depth.end); ++k) {
          const auto weight = hn::LoadU(d, weights + (k - pass.depth.begin) * panel.depth_step);
          const auto is_filler = hn::RebindMask(
              d, hn::Eq(hn::BitCast(bits, weight), hn::BitCast(bits, hn::Set(d, filler<W>))));
          SAILFIN_UNROLL
          for (int r = 0; r < Rows; ++r) {
            sums.at[r][0] = hn::MulAdd(hn::IfThenZeroElse(is_filler, hn::Set(d, sources[r][k])),
                                       weight, sums.at[r][0]);
          }
        }
      }
    }
    results.store(sums, first, column);
  }
}

/// A source that is not finite leaves no column of its row finite, so the first one tells.
template <class W, int Rows, int Vectors>
HWY_INLINE bool has_finite_sources(const Sums<W, Rows, Vectors>& sums) {
  auto total = sums.at[0][0];
  SAILFIN_UNROLL
  for (int r = 1; r < Rows; ++r) total = total + sums.at[r][0];
  return std::isfinite(hn::GetLane(total));
}

/// How many tiles share the asking for one vector of the next panel, so that it is as slow as can
/// be.
template <int Vectors, class W>
HWY_INLINE int64_t prefetch_parts(const Phase<W>& phase, const Panel<W>& panel) {
  const int64_t rounds = ceil_div(phase.pixels, pixel_rows(Vectors)) / Vectors;
  return !panel.next_offsets ? 0 : rounds >= 4 ? 4 : rounds >= 2 ? 2 : 1;
}

/// For any pass. It also asks for what the next one will read.
template <class W, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const Phase<W>& phase, const Pass<W>& pass, Range pixels,
                                 Lookahead& lookahead) {
  const Panel<W> panel = pass.weights;
  const Results<W> results{phase, pass};
  const Range first_slice{pass.depth.begin,
                          std::min(pass.depth.begin + pass.depth_slice, pass.depth.end)};
  const int64_t parts = prefetch_parts<Vectors>(phase, panel);
  const int64_t step = int64_t{ScratchLayout::line_bytes} >> (parts / 2);
  auto tile = static_cast<std::size_t>(pixels.begin / pixel_rows(Vectors));
  for (int64_t first = pixels.begin; first < pixels.end; first += Rows, ++tile) {
    Sums<W, Rows, Vectors> sums;
    results.load(sums, first);
    results.template prefetch<Rows, Vectors>(std::min(first + Rows, phase.pixels));
    const auto part = static_cast<int64_t>(tile / Vectors);
    const W* slice = panel.data;
    for (Range depth = first_slice;; slice += pass.depth_slice * panel.depth_step) {
      const W* const* list = phase.sources + first;
      for (int64_t tap = 0; tap < phase.taps; ++tap, list += phase.pitch) {
        lookahead.step();
        const W* const weights = slice + phase.tap_numbers[tap] * panel.tap_step;
        if (part >= parts || !panel.next_offsets) {
          add_tap(sums, list, panel, weights, depth, [] {});
          continue;
        }
        const std::byte* ahead = moved(reinterpret_cast<const std::byte*>(weights),
                                       (*panel.next_offsets)[tile % Vectors] * sizeof(W) +
                                           part * (depth.end - depth.begin) * step);
        add_tap(sums, list, panel, weights, depth,
                [&] { Lookahead::request(std::exchange(ahead, moved(ahead, step))); });
      }
      if (depth.end == pass.depth.end) break;
      depth = {depth.end, std::min(depth.end + pass.depth_slice, pass.depth.end)};
    }
    if (HWY_UNLIKELY(panel.has_fillers && !has_finite_sources(sums))) {
      multiply_without_fillers<W, Rows>(phase, pass, first);
    } else {
      results.store(sums, first);
    }
  }
}

/// For one slice, with some taps and no fillers. With little depth, whatever else a tile does
/// leaves the multipliers idle.
template <class W, int Rows, int Vectors>
HWY_NOINLINE void multiply_plain_tiles(const Phase<W>& given, const Pass<W>& pass, Range pixels) {
  const Phase<W> phase = given;
  const Panel<W> panel = pass.weights;
  const Range depth = pass.depth;
  const Results<W> results{phase, pass};
  const W* const first_weights = panel.data + phase.tap_numbers[0] * panel.tap_step;
  for (int64_t first = pixels.begin; first < pixels.end; first += Rows) {
    Sums<W, Rows, Vectors> sums;
    results.load(sums, first);
    results.template prefetch<Rows, Vectors>(std::min(first + Rows, phase.pixels));
    const W* const* list = phase.sources + first;
    add_tap(sums, list, panel, first_weights, depth, [] {});
    for (int64_t tap = 1; tap < phase.taps; ++tap) {
      list += phase.pitch;
      add_tap(sums, list, panel, panel.data + phase.tap_numbers[tap] * panel.tap_step, depth,
              [] {});
    }
    results.store(sums, first);
  }
}

template <class W, int Vectors>
HWY_INLINE void multiply_pixels(const Phase<W>& phase, const Pass<W>& pass, Lookahead& lookahead) {
  constexpr int rows = pixel_rows(Vectors);
  // More kinds of tile would take long to compile.
  if constexpr (std::is_same_v<W, double>) {
    multiply_tiles<W, rows, Vectors>(phase, pass, {0, phase.pixels}, lookahead);
  } else {
    const bool is_plain = phase.taps > 0 && !pass.weights.has_fillers && lookahead.is_empty() &&
                          pass.depth.end - pass.depth.begin <= pass.depth_slice;
    const int64_t asking =
        is_plain ? prefetch_parts<Vectors>(phase, pass.weights) * Vectors * rows : phase.pixels;
    // The last one or two tiles are short, if that leaves fewer rows idle. With one vector, a short
    // tile would only wait for its sums.
    const int64_t count = phase.pixels;
    int64_t rest = Vectors > 1 && count % rows <= short_rows ? count % rows : 0;
    if (rest > 0 && count > rows && rest + rows <= int64_t{2} * short_rows) rest += rows;
    const int64_t end = phase.pixels - rest;
    const int64_t middle = std::min(asking, end);
    if (middle > 0) multiply_tiles<W, rows, Vectors>(phase, pass, {0, middle}, lookahead);
    if (middle < end) multiply_plain_tiles<W, rows, Vectors>(phase, pass, {middle, end});
    if constexpr (Vectors > 1) {
      if (rest > 0)
        multiply_tiles<W, short_rows, Vectors>(phase, pass, {end, phase.pixels}, lookahead);
    }
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
