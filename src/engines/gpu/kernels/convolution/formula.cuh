// One element of a convolution, from exactly the products that its formula has.
#pragma once

#include "convolution/formula.hpp"
#include "pack.cuh"

namespace sf {

/// A position in the three spatial axes.
template <class Index>
struct Point {
  Array<Index, 3> at;

  /// Peels a position in one of FormulaAxis's extents off a flat index.
  static SF_DEVICE Point peeled(Index& flat, const Formula& f, Divider FormulaAxis::* extent) {
    Point point;
    SF_UNROLL
    for (int i = 2; i >= 0; --i) point.at[i] = peel(flat, f.axes[i].*extent);
    return point;
  }

  template <class Offset = i64>
  SF_DEVICE Offset offset(const i64 (&strides)[conv_rank]) const {
    return at[0] * static_cast<Offset>(strides[2]) + at[1] * static_cast<Offset>(strides[3]) +
           at[2] * static_cast<Offset>(strides[4]);
  }
};

/// Where a tap of a result reads. False if it reads nothing.
template <bool MaySpread, class Index>
SF_DEVICE bool find_source(const Formula& f, const Point<Index>& result, const Point<Index>& tap,
                           Point<Index>& source) {
  bool found = true;
  SF_UNROLL
  for (int i = 0; i < 3; ++i) {
    const FormulaAxis& axis = f.axes[i];
    Index& at = source.at[i] = result.at[i] * static_cast<Index>(axis.stride) +
                               tap.at[i] * static_cast<Index>(axis.dilation) -
                               static_cast<Index>(axis.pad);
    if (MaySpread && axis.spread.value > 1 && at > 0) found &= peel(at, axis.spread) == 0;
    found &= within(at, static_cast<Index>(axis.sources));
  }
  return found;
}

SF_DEVICE i64 window_taps(const Formula& f) {
  return f.axes[0].window.value * f.axes[1].window.value * f.axes[2].window.value;
}

/// A result of fprop or dgrad.
template <class T, class Index>
struct ResultElement {
  Index image;
  Index channel;
  Point<Index> place;

  /// It stops at a NaN, which no further product could change.
  SF_DEVICE Wide<T> sum(const Formula& f) const {
    const auto depth = static_cast<Index>(f.group_depth.value);
    Index group = channel;
    const Index column = peel(group, f.group_columns);
    const T* const source = static_cast<const T*>(f.source) + image * f.source_strides[0] +
                            group * depth * f.source_strides[1];
    const T* const weights = static_cast<const T*>(f.weights) + group * f.weight_group_step +
                             column * f.weight_strides[0];
    Wide<T> total = 0;
    SF_UNROLL_BY(1)
    for (Index number = 0; number < static_cast<Index>(window_taps(f)) && !is_nan(total);
         ++number) {
      Index flat = number;
      const auto tap = Point<Index>::peeled(flat, f, &FormulaAxis::window);
      Point<Index> at;
      if (!find_source<true>(f, place, tap, at)) continue;
      const T* x = source + at.offset(f.source_strides);
      const T* w = weights + tap.offset(f.weight_strides);
      Wide<T> part = 0;
      SF_UNROLL_BY(4)
      for (Index i = 0; i < depth; ++i, x += f.source_strides[1], w += f.weight_strides[1])
        part = multiply_add(widen(read_only(x)), widen(read_only(w)), part);
      total += part;
    }
    return total;
  }

  SF_DEVICE T* address(const Formula& f) const {
    return static_cast<T*>(f.result) + image * f.result_strides[0] + channel * f.result_strides[1] +
           place.offset(f.result_strides);
  }

  SF_DEVICE void store(const Formula& f) const {
    Wide<T> value = sum(f);
    if (f.bias != nullptr) value += widen(static_cast<const T*>(f.bias)[channel * f.bias_step]);
    if (f.accumulate) value += widen(*address(f));
    store_pack(address(f), narrow<T, 1>({value}));
  }
};

/// A result of wgrad.
template <class T, class Index>
class WeightElement {
 public:
  /// The channel is within its group.
  SF_DEVICE WeightElement(const Formula& f, Index filter, Index channel, Index tap)
      : tap_{Point<Index>::peeled(tap, f, &FormulaAxis::window)},
        x_{static_cast<const T*>(f.source) +
           (divide(filter, f.group_columns) * f.group_depth.value + channel) * f.source_strides[1]},
        dy_{static_cast<const T*>(f.result) + filter * f.result_strides[1]} {}

  /// Adds one pixel's product, if the pixel is wanted and the tap lies inside x.
  SF_DEVICE Wide<T> add(const Formula& f, Index pixel, bool wanted, Wide<T> sum) const {
    const auto place = Point<Index>::peeled(pixel, f, &FormulaAxis::results);
    Point<Index> at;
    wanted &= find_source<false>(f, place, tap_, at);
    const T* const x = x_ + pixel * f.source_strides[0] + at.offset(f.source_strides);
    const T* const dy = dy_ + pixel * f.result_strides[0] + place.offset(f.result_strides);
    return multiply_add(widen(load_pack<1>(x, wanted)[0]), widen(load_pack<1>(dy, wanted)[0]), sum);
  }

 private:
  Point<Index> tap_;
  const T* x_;
  const T* dy_;
};

}  // namespace sf
