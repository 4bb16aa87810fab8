// Window geometry on the device; the host's WindowAxis has the same formulas.
#pragma once

#include "basics.cuh"
#include "pooling/arguments.hpp"

namespace sf {

template <class Index>
struct Range {
  Index begin;
  Index end;
};

/// One axis of a PoolGeometry, read at the width of Index.
template <class Index, bool Adaptive = false>
class Windows {
 public:
  SF_DEVICE Windows(const PoolGeometry& geometry, int axis)
      : geometry_{geometry}, axis_{geometry.axes[axis]} {}

  SF_DEVICE Index input() const { return static_cast<Index>(axis_.input.value); }
  SF_DEVICE Index output() const { return static_cast<Index>(axis_.output.value); }
  SF_DEVICE Index stride() const { return static_cast<Index>(axis_.stride.value); }
  SF_DEVICE Index dilation() const {
    return Adaptive ? 1 : static_cast<Index>(axis_.dilation.value);
  }
  SF_DEVICE Index window() const { return static_cast<Index>(axis_.window.value); }
  SF_DEVICE Index pad() const { return static_cast<Index>(axis_.pad); }
  SF_DEVICE Index index_step() const { return static_cast<Index>(axis_.index_step); }
  SF_DEVICE Index span() const { return dilation() * (window() - 1) + 1; }

  /// Tap t of output o reads start(o) + t * dilation.
  SF_DEVICE Index start(Index o) const {
    return Adaptive ? divide(o * input(), axis_.output) : o * stride() - pad();
  }

  /// One past the position of o's last tap.
  SF_DEVICE Index stop(Index o) const {
    return Adaptive ? divide_up((o + 1) * input(), axis_.output) : start(o) + span();
  }

  /// The taps of o that fall inside the input.
  SF_DEVICE Range<Index> taps(Index o) const {
    if (Adaptive) return {0, stop(o) - start(o)};
    return {taps_before(0, o), taps_before(input(), o)};
  }

  /// This axis's factor in an average's divisor.
  SF_DEVICE Index counted_taps(Index o) const {
    if (!Adaptive && geometry_.count_pads)
      return taps_before(static_cast<Index>(axis_.padded_end), o);
    return taps(o).end - taps(o).begin;
  }

  /// The same, for a window known to be undilated and to reach the input.
  template <int Window>
  SF_DEVICE int counted_taps_from(Index start) const {
    const Index begin = geometry_.count_pads ? start : most<Index>(start, 0);
    const Index end = geometry_.count_pads ? static_cast<Index>(axis_.padded_end) : input();
    return static_cast<int>(least<Index>(start + Window, end) - begin);
  }

  /// The outputs whose span holds position i.
  SF_DEVICE Range<Index> outputs_over(Index i) const {
    if (Adaptive) {
      return {divide(i * output(), axis_.input), divide_up((i + 1) * output(), axis_.input)};
    }
    return {divide_up(most<Index>(i + pad() - span() + 1, 0), axis_.stride),
            least<Index>(divide(i + pad(), axis_.stride) + 1, output())};
  }

  /// The tap of o that reads a position within its span, or -1 if the dilation steps over it.
  SF_DEVICE Index tap_at(Index i, Index o) const {
    Index tap = i - start(o);
    return Adaptive || peel(tap, axis_.dilation) == 0 ? tap : -1;
  }

 private:
  SF_DEVICE Index taps_before(Index position, Index o) const {
    return least(window(), divide_up(most<Index>(position - start(o), 0), axis_.dilation));
  }

  const PoolGeometry& geometry_;
  const PoolAxis& axis_;
};

/// The index, within its plane, of the position that an output's tap reads.
template <bool Adaptive, class Index, int Rank>
SF_DEVICE Index index_of_tap(const PoolGeometry& geometry, const Array<Index, Rank>& output,
                             Index tap) {
  Index index = 0;
  SF_UNROLL
  for (int axis = Rank - 1; axis >= 0; --axis) {
    const Windows<Index, Adaptive> windows{geometry, axis};
    const Index along = axis == 0 ? tap : peel(tap, geometry.axes[axis].window);
    index += (windows.start(output[axis]) + along * windows.dilation()) * windows.index_step();
  }
  return index;
}

/// Axes of a sliding kernel, fixed when it compiles. A thread makes `Unroll` steps at once.
template <int Window, int Stride, int Unroll>
struct Axis {
  static constexpr int window = Window;
  static constexpr int stride = Stride;
  static constexpr int unroll = Unroll;
  /// Inputs under `unroll` windows.
  static constexpr int reach = (Unroll - 1) * Stride + Window;
  /// Windows over one input, at most.
  static constexpr int overlap = (Window + Stride - 1) / Stride;
};

/// An average's divisor, given how many taps count.
template <class Number, class Count>
SF_DEVICE Number pool_divisor(double fixed, Count taps) {
  return fixed != 0 ? static_cast<Number>(fixed) : static_cast<Number>(most<Count>(taps, 1));
}

/// The divisor of one output.
template <class Number, bool Adaptive, class Index, int Rank>
SF_DEVICE Number divisor_of(const PoolGeometry& geometry, const Array<Index, Rank>& output) {
  Index taps = 1;
  SF_UNROLL
  for (int axis = 0; axis < Rank; ++axis)
    taps *= Windows<Index, Adaptive>{geometry, axis}.counted_taps(output[axis]);
  return pool_divisor<Number>(geometry.divisor, taps);
}

}  // namespace sf
