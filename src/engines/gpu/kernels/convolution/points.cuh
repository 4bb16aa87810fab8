// Positions in the three spatial axes, and how those of the wide and the narrow tensor meet.
#pragma once

#include "convolution/arguments.hpp"
#include "pack.cuh"

namespace sf {

template <class Index>
struct Point {
  Array<Index, 3> at;

  /// Peels a position in one of ConvAxis's extents off a flat index.
  static SF_DEVICE Point peeled(Index& flat, const ConvArguments& a, Divider ConvAxis::* extent) {
    Point point;
    SF_UNROLL
    for (int i = 2; i >= 0; --i) point.at[i] = peel(flat, a.axes[i].*extent);
    return point;
  }

  SF_DEVICE Index offset(const i64 (&strides)[conv_rank]) const {
    return at[0] * static_cast<Index>(strides[2]) + at[1] * static_cast<Index>(strides[3]) +
           at[2] * static_cast<Index>(strides[4]);
  }
};

/// Where a tap of a narrow position reads. False if that is padding.
template <class Index>
SF_DEVICE bool find_wide(const ConvArguments& a, const Point<Index>& narrow,
                         const Point<Index>& tap, Point<Index>& wide) {
  bool inside = true;
  SF_UNROLL
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = a.axes[i];
    wide.at[i] = narrow.at[i] * static_cast<Index>(axis.stride.value) -
                 static_cast<Index>(axis.pad) + tap.at[i] * static_cast<Index>(axis.dilation);
    inside &= within(wide.at[i], static_cast<Index>(axis.wide.value));
  }
  return inside;
}

/// The narrow position that reads a wide one with this tap. False if there is none.
template <class Index>
SF_DEVICE bool find_narrow(const ConvArguments& a, const Point<Index>& wide,
                           const Point<Index>& tap, Point<Index>& narrow) {
  bool found = true;
  SF_UNROLL
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = a.axes[i];
    const Index start =
        wide.at[i] + static_cast<Index>(axis.pad) - tap.at[i] * static_cast<Index>(axis.dilation);
    narrow.at[i] = most<Index>(start, 0);
    found &= peel(narrow.at[i], axis.stride) == 0 && start >= 0 &&
             narrow.at[i] < static_cast<Index>(axis.narrow.value);
  }
  return found;
}

SF_DEVICE i64 window_taps(const ConvArguments& a) {
  return a.axes[0].window.value * a.axes[1].window.value * a.axes[2].window.value;
}

/// Every result of fprop and dgrad leaves through here.
template <class T, class Index>
SF_DEVICE void store_result(const ConvArguments& a, T* to, Index channel, Wide<T> sum) {
  if (a.bias != nullptr) sum += widen(static_cast<const T*>(a.bias)[channel * a.bias_step]);
  if (a.accumulate) sum += widen(*to);
  store_pack(to, narrow<T, 1>({sum}));
}

}  // namespace sf
