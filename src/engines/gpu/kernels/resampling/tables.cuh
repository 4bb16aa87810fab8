// Reads the tables that tabulate.cu wrote.
#pragma once

#include "pack.cuh"
#include "resampling/arguments.hpp"

namespace sf {

enum AxisNumber { inner_axis, column_axis, row_axis, slice_axis };

template <class Index>
struct Offsets {
  Index from = 0;
  Index to = 0;
};

/// One axis, and its taps if it has a table.
template <class W, class Index, AxisNumber Number>
class FilteredAxis {
 public:
  SF_DEVICE explicit FilteredAxis(const FilterArguments& a) : a_{a} {}

  SF_DEVICE const Divider& divider() const { return a_.axes[Number].extent; }
  SF_DEVICE Index extent() const { return static_cast<Index>(divider().value); }
  SF_DEVICE Index from() const { return static_cast<Index>(a_.axes[Number].from); }
  SF_DEVICE Index to() const { return static_cast<Index>(a_.axes[Number].to); }

  SF_DEVICE Span span(Index at) const {
    if (is_copied()) return {0, 1};
    return read_only(table().spans + at);
  }
  SF_DEVICE W weight(Index at, int tap) const {
    if (is_copied()) return 1;
    return read_only(static_cast<const W*>(table().weights) + (tap * extent() + at));
  }
  /// Of the source's element that the span starts at.
  SF_DEVICE Index first_offset(Index at, Span span) const {
    return (is_copied() ? at : span.first) * from();
  }

 private:
  SF_DEVICE bool is_copied() const { return Number == slice_axis && !a_.has_slice_table; }
  SF_DEVICE const TapTable& table() const { return a_.tables[Number - column_axis]; }

  const FilterArguments& a_;
};

template <class W, class Index>
struct FilteredAxes {
  SF_DEVICE explicit FilteredAxes(const FilterArguments& a)
      : inner{a}, columns{a}, rows{a}, slices{a} {}

  FilteredAxis<W, Index, inner_axis> inner;
  FilteredAxis<W, Index, column_axis> columns;
  FilteredAxis<W, Index, row_axis> rows;
  FilteredAxis<W, Index, slice_axis> slices;
};

/// An element's taps, in registers. So that no load needs a test, spare taps repeat the last. They
/// share its weight, since a weight of zero would turn an infinity into NaN.
template <class W, class Index, int Taps>
struct HeldTaps {
  SF_DEVICE void read(const auto& axis, Index at, auto offset_of) {
    const Span span = axis.span(at);
    exist = span.count > 0;
    SF_UNROLL
    for (int k = 0; k < Taps; ++k) {
      offsets[k] = offset_of(most(least(span.first + k, span.end() - 1), 0));
      weights[k] = axis.weight(at, k);
      if (k > 0 && k >= span.count) weights[k] = weights[most(k - 1, 0)] /= 2;
    }
  }

  Array<Index, Taps> offsets;
  Array<W, Taps> weights;
  bool exist;
};

/// `number` counts through the axes outside the slices.
template <class Index>
SF_DEVICE Offsets<Index> outer_offsets(const FilterArguments& a, Index number) {
  Offsets<Index> offsets;
  SF_UNROLL_BY(1)
  for (int i = slice_axis + 1; i < a.axis_count; ++i) {
    const Index at = peel(number, a.axes[i].extent);
    offsets.from += at * static_cast<Index>(a.axes[i].from);
    offsets.to += at * static_cast<Index>(a.axes[i].to);
  }
  return offsets;
}

/// Adds weight times values to the sums from `first` on.
template <class W, int Lanes, int Size>
SF_DEVICE void add_weighted(Array<W, Size>& sums, int first, W weight,
                            const Array<W, Lanes>& values) {
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i)
    sums[first + i] = multiply_add(weight, values[i], sums[first + i]);
}

template <int Lanes, class W, int Size>
SF_DEVICE Array<W, Lanes> part_of(const Array<W, Size>& values, int first) {
  Array<W, Lanes> part;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) part[i] = values[first + i];
  return part;
}

}  // namespace sf
