// The loops that multiply in wgrad. Each box's sums start from zero, which keeps long ones
// accurate. This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_WEIGHT_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_WEIGHT_TILES
#undef SAILFIN_CPU_CONVOLUTION_WEIGHT_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_WEIGHT_TILES
#endif

#include "engines/cpu/convolution/addresses.hpp"
#include "engines/cpu/convolution/lookahead.hpp"
#include "engines/cpu/convolution/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Tells the zeros that stand for padding from x's own, for one box.
template <class W>
struct Padding {
  /// The pixels of each of the box's rows whose source has x at that depth, if it is not `zeros`.
  [[nodiscard]] Range inside(int64_t depth) const {
    if (layer.path != Path::stem) return {0, box.size[3]};
    const WindowAxis& row = layer.axes[2];
    const int64_t before = row.pad_before - depth / layer.source.channels;
    return {std::max<int64_t>(ceil_div(before, row.stride) - box.begin[3], 0),
            std::min(ceil_div(before + row.input, row.stride) - box.begin[3], box.size[3])};
  }

  const Layer& layer;
  Box box;
  const W* zeros;
};

/// Sums of weights for some columns and some of the depth. Steps are in elements.
template <class W>
struct Gradients {
  W* data;
  int64_t tap_step;
  int64_t depth_step;
  Range depth;     ///< As offsets from a source's address.
  int64_t column;  ///< The first, as an offset from a result's address.
  int64_t columns;
  const Padding<W>* padding;  ///< Null if the lists have none.

  [[nodiscard]] int64_t vectors() const { return ceil_div(columns, lanes<W>); }
};

/// A dy that is not finite leaves no row of its column finite, so any one tells.
template <class W, int Rows, int Vectors>
HWY_INLINE bool has_finite_results(const Sums<W, Rows, Vectors>& sums, int64_t columns) {
  const hn::ScalableTag<W> d;
  const auto last =
      static_cast<std::size_t>(std::min(columns - (Vectors - 1) * lanes<W>, lanes<W>));
  auto total = hn::IfThenElseZero(hn::FirstN(d, last), sums.at[0][Vectors - 1]);
  SAILFIN_UNROLL
  for (int v = 0; v + 1 < Vectors; ++v) total = total + sums.at[0][v];
  return hn::AllTrue(d, hn::IsFinite(total));
}

/// Padding times an infinite or NaN dy would be NaN, so this leaves those products out of some
/// taps, rows and vectors. It adds the rest in the same order as the tiles do.
template <class W>
HWY_NOINLINE void multiply_without_padding(const Phase<W>& phase, const Gradients<W>& to,
                                           Range taps, Range rows, Range vectors) {
  const hn::ScalableTag<W> d;
  const Padding<W>& padding = *to.padding;
  const bool is_depthwise = padding.layer.path == Path::depthwise;
  const auto factor = [&](const W* x, int64_t k, int64_t i) HWY_ATTR {
    return is_depthwise ? hn::LoadU(d, x + i) : hn::Set(d, x[k]);
  };
  for (int64_t tap = taps.begin; tap < std::min(taps.end, phase.taps); ++tap) {
    const W* const* const sources = phase.sources + tap * phase.pitch;
    for (int64_t k = rows.begin; k < std::min(rows.end, to.depth.end - to.depth.begin); ++k) {
      const Range inside = padding.inside(k);
      for (int64_t i = vectors.begin * lanes<W>; i < vectors.end * lanes<W>; i += lanes<W>) {
        W* const total = to.data + phase.tap_numbers[tap] * to.tap_step + k * to.depth_step + i;
        // Nothing changes a NaN, and a diverged model has little else.
        if (hn::AllTrue(d, hn::IsNaN(hn::LoadU(d, total)))) continue;
        auto sum = hn::Zero(d);
        for (int64_t start = 0; start < phase.pixels; start += padding.box.size[3]) {
          for (int64_t pixel = start + inside.begin; pixel < start + inside.end; ++pixel) {
            if (sources[pixel] == padding.zeros) continue;
            const W* const x = sources[pixel] + to.depth.begin;
            sum = hn::MulAdd(factor(x, k, i), hn::LoadU(d, phase.results[pixel] + to.column + i),
                             sum);
          }
        }
        hn::StoreU(hn::LoadU(d, total) + sum, d, total);
      }
    }
  }
}

/// A tile may read this far beyond the depth of a source, unless that is a multiple of
/// `even_depth`.
inline constexpr int64_t spare_depth = 16;
inline constexpr int64_t even_depth = 8;

template <class W, int Rows, int Vectors>
HWY_NOINLINE void multiply_depths(const Phase<W>& phase, const Partners<W>& partners,
                                  const Gradients<W>& to, int64_t first, Lookahead& lookahead) {
  const int64_t channel = to.depth.begin + first;
  const int64_t column = to.column;
  for (int64_t tap = 0; tap < phase.taps; ++tap) {
    const int64_t pixels = partners.counts != nullptr ? partners.counts[tap] : phase.pixels;
    Lookahead::Trickle trickle = lookahead.step_over(pixels);
    const W* const* const list = phase.sources + tap * phase.pitch;
    W* const* const results = partners.results + tap * partners.tap_step;
    Sums<W, Rows, Vectors> sums;
    sums.clear();
    const auto multiply = [&](const auto& meanwhile) HWY_ATTR __attribute__((always_inline)) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        meanwhile();
        const W* const x = list[pixel] + channel;
        const W* const dy = results[pixel] + column;
        sums.add_outer_product([&](int r) { return x[r]; },
                               [&](int v) { return dy + v * lanes<W>; });
      }
    };
    trickle.is_empty() ? multiply([] {}) : multiply([&] { trickle.turn(); });
    if (HWY_UNLIKELY(to.padding != nullptr && !has_finite_results(sums, to.columns))) {
      multiply_without_padding(phase, to, {tap, tap + 1}, {first, first + Rows}, {0, Vectors});
      continue;
    }
    W* const row = to.data + phase.tap_numbers[tap] * to.tap_step + first * to.depth_step;
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (channel + r < to.depth.end) sums.add_row_to(r, row + r * to.depth_step);
    }
  }
}

template <class W>
void multiply_weights(const Phase<W>& phase, const Partners<W>& partners, const Gradients<W>& to,
                      Lookahead& lookahead) {
  with_constant<most_vectors>(to.vectors(), [&](auto vectors) {
    constexpr int tall = std::min(sum_registers / vectors, 16);
    constexpr int low = tall > 8 ? 8 : 4;
    const int64_t depth = to.depth.end - to.depth.begin;
    for (int64_t first = 0; first < depth;) {
      const int64_t left = depth - first;
      const bool is_low = left <= low || (left > tall && left - low <= low);
      (is_low ? multiply_depths<W, low, vectors>
              : multiply_depths<W, tall, vectors>)(phase, partners, to, first, lookahead);
      first += is_low ? low : tall;
    }
  });
}

/// Depthwise: rows are taps.
template <class W>
HWY_NOINLINE void multiply_taps(const Phase<W>& phase, const Gradients<W>& to,
                                Lookahead& lookahead) {
  constexpr int rows = 3;
  constexpr int widest = sum_registers / 4;
  for (int64_t vector = 0; vector < to.vectors(); vector += widest) {
    with_constant<widest>(to.vectors() - vector, [&](auto vectors) HWY_ATTR {
      const int64_t column = vector * lanes<W>;
      const int64_t channel = to.depth.begin + column;
      for (int64_t tap = 0; tap < phase.taps; tap += rows) {
        const W* const* lists[rows];
        SAILFIN_UNROLL
        for (int r = 0; r < rows; ++r)
          lists[r] = phase.sources + std::min(tap + r, phase.taps - 1) * phase.pitch;
        Sums<W, rows, vectors> sums;
        sums.clear();
        // These loops wait for memory, so even a short burst of requests would stall them.
        const auto [lines, count] = lookahead.take(2 * phase.pixels);
        for (int64_t pixel = 0; pixel < phase.pixels; ++pixel) {
          if (2 * pixel + 1 < count) {
            Lookahead::request(lines[2 * pixel]);
            Lookahead::request(lines[2 * pixel + 1]);
          }
          sums.add_lane_products([&](int r) { return lists[r][pixel] + channel; },
                                 phase.results[pixel] + to.column + column);
        }
        if (HWY_UNLIKELY(to.padding != nullptr && !has_finite_results(sums, to.columns - column))) {
          multiply_without_padding(phase, to, {tap, tap + rows}, {0, 1},
                                   {vector, vector + vectors});
          continue;
        }
        SAILFIN_UNROLL
        for (int r = 0; r < rows; ++r) {
          if (tap + r < phase.taps)
            sums.add_row_to(r, to.data + phase.tap_numbers[tap + r] * to.tap_step + column);
        }
      }
    });
  }
}

/// For the bias gradient.
template <class W>
void add_results(const Phase<W>& phase, int64_t column, int64_t vectors, W* to) {
  const hn::ScalableTag<W> d;
  for (int64_t i = 0; i < vectors * lanes<W>; i += lanes<W>) {
    auto sum = hn::Zero(d);
    for (int64_t pixel = 0; pixel < phase.pixels; ++pixel)
      sum = hn::Add(sum, hn::LoadU(d, phase.results[pixel] + column + i));
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), sum), d, to + i);
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
