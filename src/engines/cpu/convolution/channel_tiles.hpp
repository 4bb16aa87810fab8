// Fprop and dgrad of depthwise layers, and of groups that are a fraction of a vector: each lane of
// a source meets its own weights. This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_CHANNEL_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_CHANNEL_TILES
#undef SAILFIN_CPU_CONVOLUTION_CHANNEL_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_CHANNEL_TILES
#endif

#include "engines/cpu/convolution/pixel_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Some pixels from `first`, and some vectors from `column` of the pass. Every kind of tile adds a
/// result's taps in the same order, so its bits do not depend on which one it falls in.
template <class W, int Rows, int Vectors>
class ChannelTile {
 public:
  HWY_INLINE ChannelTile(const Phase<W>& phase, const Pass<W>& pass, const Results<W>& results,
                         int64_t first, int64_t column)
      : phase_{phase},
        pass_{pass},
        results_{results},
        first_{first},
        column_{column},
        channel_{pass.depth.begin + column} {
    results.load(sums_, first, column);
    const int64_t later = std::min(first + int64_t{2} * Rows, phase.pixels);
    results.template prefetch<Rows, Vectors>(later, column);
    for (const int64_t tap : phase.leaders)
      prefetch_tile<W, Rows, Vectors>(phase.sources + tap * phase.pitch + later, channel_);
  }

  HWY_INLINE void multiply() {
    for (int64_t tap = 0; tap < phase_.taps; ++tap)
      sums_.add_lane_products([&](int r) { return source(tap, r); }, weights(tap));
    results_.store(sums_, first_, column_);
  }

  /// For groups of `Width` lanes. Part k of lane j belongs to lane j ^ k, and goes there last.
  template <int Width>
  HWY_INLINE void mix() {
    static_assert(Vectors == 1);
    Sums<W, Rows, Width> parts;
    parts.clear();
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) parts.at[r][0] = sums_.at[r][0];
    for (int64_t tap = 0; tap < phase_.taps; ++tap) {
      Sums<W, Rows, 1> held;
      held.load_rows([&](int r) { return source(tap, r); });
      SAILFIN_UNROLL
      for (int k = 0; k < Width; ++k) {
        const auto weight = hn::LoadU(d, weights(tap) + k * pass_.weights.depth_step);
        SAILFIN_UNROLL
        for (int r = 0; r < Rows; ++r)
          parts.at[r][k] = hn::MulAdd(held.at[r][0], weight, parts.at[r][k]);
      }
    }
    const hn::RebindToSigned<decltype(d)> numbers;
    SAILFIN_UNROLL
    for (int k = 0; k < Width; ++k) {
      const auto partners =
          hn::IndicesFromVec(d, hn::Xor(hn::Iota(numbers, 0), hn::Set(numbers, k)));
      SAILFIN_UNROLL
      for (int r = 0; r < Rows; ++r) {
        sums_.at[r][0] = k == 0 ? parts.at[r][0]
                                : sums_.at[r][0] + hn::TableLookupLanes(parts.at[r][k], partners);
      }
    }
    results_.store(sums_, first_, column_);
  }

 private:
  static constexpr hn::ScalableTag<W> d{};

  [[nodiscard]] HWY_INLINE const W* source(int64_t tap, int row) const {
    return phase_.sources[tap * phase_.pitch + first_ + row] + channel_;
  }
  [[nodiscard]] HWY_INLINE const W* weights(int64_t tap) const {
    return pass_.weights.data + phase_.tap_numbers[tap] * pass_.weights.tap_step + column_;
  }

  const Phase<W>& phase_;
  const Pass<W>& pass_;
  const Results<W>& results_;
  int64_t first_;
  int64_t column_;
  int64_t channel_;
  Sums<W, Rows, Vectors> sums_;
};

inline constexpr int channel_rows = 4;

template <class W>
HWY_INLINE void multiply_rows(const Phase<W>& phase, const Pass<W>& pass, const Results<W>& results,
                              int64_t first) {
  const int64_t columns = pass.vectors * lanes<W>;
  int64_t column = 0;
  for (; column + most_vectors * lanes<W> <= columns; column += most_vectors * lanes<W>)
    ChannelTile<W, channel_rows, most_vectors>{phase, pass, results, first, column}.multiply();
  for (; column + 2 * lanes<W> <= columns; column += 2 * lanes<W>)
    ChannelTile<W, channel_rows, 2>{phase, pass, results, first, column}.multiply();
  if (column < columns)
    ChannelTile<W, channel_rows, 1>{phase, pass, results, first, column}.multiply();
}

template <class W, int Width>
HWY_NOINLINE void multiply_groups(const Phase<W> phase, const Pass<W> pass) {
  constexpr int rows = std::min(sum_registers / Width, channel_rows);
  const Results<W> results{phase, pass};
  for (int64_t first = 0; first < phase.pixels; first += rows) {
    for (int64_t column = 0; column < pass.vectors * lanes<W>; column += lanes<W>)
      ChannelTile<W, rows, 1>{phase, pass, results, first, column}.template mix<Width>();
  }
}

template <class W, int Width = 2>
void multiply_groups_of(int64_t width, const Phase<W>& phase, const Pass<W>& pass) {
  if constexpr (Width < lanes<W>) {
    if (width == Width) return multiply_groups<W, Width>(phase, pass);
    multiply_groups_of<W, 2 * Width>(width, phase, pass);
  }
}

/// Pixels are outermost, so that memory is read and written in order.
template <class W>
HWY_NOINLINE void multiply_channels(const Phase<W> phase, const Pass<W> pass) {
  if (const int64_t width = pass.depth.end - pass.depth.begin; width > 1)
    return multiply_groups_of(width, phase, pass);
  const Results<W> results{phase, pass};
  for (int64_t first = 0; first < phase.pixels; first += channel_rows)
    multiply_rows(phase, pass, results, first);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
