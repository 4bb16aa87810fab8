// What the two sliding walkers share. Their windows and strides are fixed when they compile. An
// item walks down the outer axis, keeping what neighbouring windows share in registers.
#pragma once

#include "pooling/ports.cuh"

namespace sf {

/// With two axes there is no middle one, and Middle is Axis<1, 1, 1>.
template <int Rank, class Outer, class Middle, class Inner, class Index>
class Slide {
 protected:
  static constexpr int slice_taps = Middle::window * Inner::window;

  SF_DEVICE explicit Slide(const PoolGeometry& geometry)
      : geometry_{geometry},
        outer_{geometry, 0},
        middle_{geometry, 1},
        inner_{geometry, Rank - 1} {}

  static SF_DEVICE Array<Index, Rank> at(Index outer, Index middle, Index inner) {
    if constexpr (Rank == 3)
      return {outer, middle, inner};
    else
      return {outer, inner};
  }

  static SF_DEVICE Index middle_of(const Array<Index, Rank>& item) {
    return Rank == 3 ? item[1] : 0;
  }
  SF_DEVICE Index middle_pad() const { return Rank == 3 ? middle_.pad() : 0; }
  SF_DEVICE Index middle_input() const { return Rank == 3 ? middle_.input() : 1; }
  SF_DEVICE Index middle_output() const { return Rank == 3 ? middle_.output() : 1; }

  template <class Number>
  SF_DEVICE Number divisor(Index outer, Index middle, Index inner) const {
    int taps = counted<Outer>(outer_, outer) * counted<Inner>(inner_, inner);
    if constexpr (Rank == 3) taps *= counted<Middle>(middle_, middle);
    return pool_divisor<Number>(geometry_.divisor, taps);
  }

  /// The index, within its plane, of an input position.
  SF_DEVICE Index position_index(Index outer, Index middle, Index inner) const {
    return outer * outer_.index_step() + inner * inner_.index_step() +
           (Rank == 3 ? middle * middle_.index_step() : 0);
  }

  const PoolGeometry& geometry_;
  Windows<Index> outer_;
  Windows<Index> middle_;
  Windows<Index> inner_;

 private:
  template <class Fixed>
  static SF_DEVICE int counted(const Windows<Index>& axis, Index output) {
    return axis.template counted_taps_from<Fixed::window>(output * Fixed::stride - axis.pad());
  }
};

}  // namespace sf
