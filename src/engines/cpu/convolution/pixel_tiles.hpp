// The loops that multiply in fprop and dgrad. This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_PIXEL_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#undef SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_PIXEL_TILES
#endif

#include <cmath>

#include "engines/cpu/convolution/addresses.hpp"
#include "engines/cpu/convolution/lookahead.hpp"
#include "engines/cpu/convolution/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// What a panel holds where a column has no weight. The filter's own zeros are then positive.
template <class W>
inline constexpr W filler = -W{0};

/// Weights for some columns and some of the depth. Steps are in elements.
template <class W>
struct Panel {
  const W* data;
  int64_t tap_step;
  int64_t depth_step;
  std::array<int64_t, most_vectors> vector_offsets;
  /// From `data` to each vector of the next panel, if that has to come from memory.
  std::optional<std::array<int64_t, most_vectors>> next_offsets{};
  bool has_fillers = false;
};

/// A ShortChain in one run. Its other images are given as bytes from the output.
template <class W>
struct Finish {
  const W* mean = nullptr;
  const W* factor = nullptr;
  const W* bias = nullptr;
  std::optional<std::uintptr_t> addend{};
  std::optional<std::uintptr_t> before_activation{};
  std::optional<std::array<W, 2>> bounds{};
  std::optional<W> slope{};
  int64_t column = 0;  ///< The pass's first, as an offset from an output's address.
};

/// What one pass over a phase's pixels adds to them.
template <class W>
struct Pass {
  Panel<W> weights;
  Range depth;  ///< As offsets from a source's address.
  int64_t depth_slice;
  int64_t column;  ///< The first, as an offset from a result's address.
  int64_t vectors;
  const W* start;           ///< What every row starts from, or null for what it holds.
  const Finish<W>* finish;  ///< Null unless the pass completes sums that have one.
};

template <class W, int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const W* const* list, int64_t column) {
  SAILFIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    SAILFIN_UNROLL
    for (int64_t i = 0; i < Vectors * lanes<W>; i += ScratchLayout::line_bytes / sizeof(W))
      prefetch(list[r], column + i);
  }
}

template <class W>
HWY_INLINE W* moved(W* address, std::uintptr_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it ends in another tensor.
  return reinterpret_cast<W*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

/// For the tile at that pixel and that column of the pass.
template <class W, int Rows, int Vectors>
HWY_INLINE void prefetch_results(const Phase<W>& phase, const Pass<W>& pass, int64_t first,
                                 int64_t column) {
  if (pass.finish == nullptr)
    return prefetch_tile<W, Rows, Vectors>(phase.results + first, pass.column + column);
  column += pass.finish->column;
  prefetch_tile<W, Rows, Vectors>(phase.outputs + first, column);
  if (const auto& bytes = pass.finish->addend) {
    prefetch_tile<W, Rows, Vectors>(phase.outputs + first,
                                    column + static_cast<int64_t>(*bytes / sizeof(W)));
  }
}

/// Every addend is read before anything is stored, since an output may be in its place.
template <class W, int Rows, int Vectors>
HWY_INLINE void store_results(Sums<W, Rows, Vectors>& sums, const Phase<W>& phase,
                              const Pass<W>& pass, int64_t first, int64_t column) {
  if (pass.finish == nullptr)
    return sums.store_rows([&](int r) { return phase.results[first + r] + pass.column + column; });
  const hn::ScalableTag<W> d;
  const Finish<W>& finish = *pass.finish;
  W* const* const outputs = phase.outputs + first;
  column += finish.column;
  if (finish.mean != nullptr) {
    SAILFIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t channel = column + v * lanes<W>;
      const auto mean = hn::LoadU(d, finish.mean + channel);
      const auto factor = hn::LoadU(d, finish.factor + channel);
      const auto bias =
          finish.bias != nullptr ? hn::LoadU(d, finish.bias + channel) : hn::Set(d, -W{0});
      SAILFIN_UNROLL
      for (int r = 0; r < Rows; ++r) sums.at[r][v] = hn::MulAdd(sums.at[r][v] - mean, factor, bias);
    }
  }
  if (finish.addend)
    sums.add_rows([&, by = *finish.addend](int r) { return moved(outputs[r] + column, by); });
  if (finish.before_activation) {
    sums.store_rows(
        [&, by = *finish.before_activation](int r) { return moved(outputs[r] + column, by); });
  }
  if (finish.bounds) {
    const auto low = hn::Set(d, (*finish.bounds)[0]);
    const auto high = hn::Set(d, (*finish.bounds)[1]);
    sums.change([&](auto x) HWY_ATTR { return clamp(x, low, high); });
  } else if (finish.slope) {
    const auto slope = hn::Set(d, *finish.slope);
    sums.change([&](auto x) HWY_ATTR { return hn::IfThenElse(x > hn::Zero(d), x, x * slope); });
  }
  sums.store_rows([&](int r) { return outputs[r] + column; });
}

constexpr int pixel_rows(int vectors) { return std::min(sum_registers / vectors, 8); }

/// Each of the first tiles also asks for one of `parts` of one vector of the next panel, as slowly
/// as can be.
template <class W, int Rows, int Vectors>
HWY_INLINE void add_tap(Sums<W, Rows, Vectors>& sums, const W* const* list, const Panel<W>& panel,
                        const W* weights, Range depth, int64_t tile, int64_t parts) {
  const W* sources[Rows];
  SAILFIN_UNROLL
  for (int r = 0; r < Rows; ++r) sources[r] = list[r];
  const auto multiply = [&](const auto& meanwhile) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (int64_t k = depth.begin; k < depth.end; ++k, weights += panel.depth_step) {
      meanwhile();
      sums.add_outer_product(
          [&](int r) { return sources[r][k]; },
          [&](int v) { return weights + (v == 0 ? 0 : panel.vector_offsets[v]); });
    }
  };
  if (tile >= parts * Vectors || !panel.next_offsets) return multiply([] {});
  const int64_t step = int64_t{ScratchLayout::line_bytes} >> (parts / 2);
  const std::byte* ahead = moved(reinterpret_cast<const std::byte*>(weights),
                                 (*panel.next_offsets)[tile % Vectors] * sizeof(W) +
                                     tile / Vectors * (depth.end - depth.begin) * step);
  multiply([&] { Lookahead::request(std::exchange(ahead, moved(ahead, step))); });
}

/// A filler times an infinite or NaN source would be NaN, so this tile leaves those products out.
/// It adds the rest in the same order.
template <class W, int Rows>
HWY_NOINLINE void multiply_without_fillers(const Phase<W>& phase, const Pass<W>& pass,
                                           int64_t first) {
  const hn::ScalableTag<W> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  const Panel<W>& panel = pass.weights;
  for (int64_t v = 0; v < pass.vectors; ++v) {
    const int64_t column = v * lanes<W>;
    Sums<W, Rows, 1> sums;
    sums.load_rows([&](int r) {
      return (pass.start != nullptr ? pass.start : phase.results[first + r] + pass.column) + column;
    });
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
    store_results(sums, phase, pass, first, column);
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

template <class W, int Vectors>
HWY_NOINLINE void multiply_pixels(const Phase<W>& phase, const Pass<W>& pass,
                                  Lookahead& lookahead) {
  constexpr int rows = pixel_rows(Vectors);
  const Panel<W> panel = pass.weights;
  const Range first_slice{pass.depth.begin,
                          std::min(pass.depth.begin + pass.depth_slice, pass.depth.end)};
  const int64_t rounds = ceil_div(phase.pixels, rows) / Vectors;
  const int64_t parts = !panel.next_offsets ? 0 : rounds >= 4 ? 4 : rounds >= 2 ? 2 : 1;
  for (int64_t first = 0; first < phase.pixels; first += rows) {
    const auto result = [&](int r) { return phase.results[first + r] + pass.column; };
    Sums<W, rows, Vectors> sums;
    if (pass.start == nullptr) {
      sums.load_rows(result);
    } else {
      sums.load_rows([&](int) { return pass.start; });
    }
    prefetch_results<W, rows, Vectors>(phase, pass, std::min(first + rows, phase.pixels), 0);
    const int64_t tile = first / rows;
    const W* slice = panel.data;
    for (Range depth = first_slice;; slice += pass.depth_slice * panel.depth_step) {
      const W* const* list = phase.sources + first;
      for (int64_t tap = 0; tap < phase.taps; ++tap, list += phase.pitch) {
        lookahead.step();
        add_tap(sums, list, panel, slice + phase.tap_numbers[tap] * panel.tap_step, depth, tile,
                parts);
      }
      if (depth.end == pass.depth.end) break;
      depth = {depth.end, std::min(depth.end + pass.depth_slice, pass.depth.end)};
    }
    if (HWY_UNLIKELY(panel.has_fillers && !has_finite_sources(sums))) {
      multiply_without_fillers<W, rows>(phase, pass, first);
    } else {
      store_results(sums, phase, pass, first, 0);
    }
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
