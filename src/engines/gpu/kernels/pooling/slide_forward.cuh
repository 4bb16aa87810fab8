// Forward pooling, one axis at a time: each slice across the outer axis is reduced once and then
// shared by every window that holds it. No window may be empty.
#pragma once

#include "pooling/paired_max.cuh"
#include "pooling/slide.cuh"

namespace sf {

/// The most neighbouring windows that all share a tap, among the divisors of the unroll.
template <class Along>
SF_DEVICE constexpr int sharing_windows() {
  int count = Along::unroll;
  while ((count - 1) * Along::stride >= Along::window || Along::unroll % count != 0) --count;
  return count;
}

/// Reduces each window along one axis.
template <class Along, class Lanes, class State>
SF_DEVICE Array<State, Along::unroll> reduce_windows(const Lanes& lanes,
                                                     const Array<State, Along::reach>& taps) {
  constexpr int window = Along::window;
  constexpr int stride = Along::stride;
  // Sums must not be regrouped, or their bits would depend on the unroll.
  constexpr int group = Lanes::selects ? sharing_windows<Along>() : 1;
  Array<State, Along::unroll> results;
  // Each window in a group is a suffix of the first window and a prefix of what follows that.
  SF_UNROLL
  for (int first = 0; first < Along::unroll; first += group) {
    const int base = first * stride;
    State suffix = taps[base + window - 1];
    SF_UNROLL
    for (int i = window - 1; i >= 0; --i) {
      if (i < window - 1) suffix = lanes.combine(taps[base + i], suffix);
      if (i % stride == 0 && i / stride < group) results[first + i / stride] = suffix;
    }
    State prefix = suffix;
    SF_UNROLL
    for (int i = 1; i <= (group - 1) * stride; ++i) {
      const State& tap = taps[base + window - 1 + i];
      prefix = i == 1 ? tap : lanes.combine(prefix, tap);
      State& result = results[first + i / stride];
      if (i % stride == 0) result = lanes.combine(result, prefix);
    }
  }
  return results;
}

template <class Reducer, class IndexElement, int LaneCount, class IndexType, int Rank, class Outer,
          class Middle, class Inner>
class SlideForward : Slide<Rank, Outer, Middle, Inner, IndexType> {
  using Base = Slide<Rank, Outer, Middle, Inner, IndexType>;
  using Base::at, Base::geometry_, Base::inner_, Base::outer_, Base::slice_taps;
  using Lanes = QuickLanes<Reducer, LaneCount>;
  using State = typename Lanes::State;
  using Slice = Array<State, Inner::unroll>;

 public:
  using T = typename Reducer::Element;
  using Side = IndexElement;
  using Index = IndexType;
  static constexpr int lanes = LaneCount;
  static constexpr int rank = Rank;
  static constexpr bool is_backward = false;
  static constexpr bool reads_x = false;
  static constexpr bool uses_teams = false;

  SF_DEVICE explicit SlideForward(const PoolGeometry& geometry)
      : Base{geometry}, lanes_{geometry.p} {}

  template <class Ports>
  SF_DEVICE void run(const Ports& ports, const Array<Index, Rank>& item) const {
    constexpr int advance = Outer::unroll * Outer::stride;
    constexpr int kept = most(Outer::reach - advance, 0);
    const Index first = item[0] * geometry_.strip * Outer::unroll;
    const Index last = least<Index>(first + geometry_.strip * Outer::unroll, outer_.output());
    const Index middle = Base::middle_of(item);
    const Index inner = item[Rank - 1] * Inner::unroll;
    const Origin origin{first * Outer::stride - outer_.pad(),
                        middle * Middle::stride - Base::middle_pad(),
                        inner * Inner::stride - inner_.pad()};

    Array<Slice, Outer::reach> slices;
    // A tall window's pads are many, and under max each repeats the slice next to it.
    constexpr int padded = Lanes::selects && kept > 5 ? kept / 2 : 0;
    SF_UNROLL
    for (int i = padded; i < kept; ++i)
      slices[i] = reduce_slice(ports.source, origin, origin.outer + i);
    if (origin.outer + padded <= 0) {
      SF_UNROLL
      for (int i = 0; i < padded; ++i) slices[i] = slices[padded];
    } else {
      SF_UNROLL
      for (int i = 0; i < padded; ++i)
        slices[i] = reduce_slice(ports.source, origin, origin.outer + i);
    }

    SF_UNROLL_BY(1)
    for (Index outer = first; outer < last; outer += Outer::unroll) {
      const Index start = outer * Outer::stride - outer_.pad();
      if (padded > 0 && start + kept >= outer_.input()) {
        SF_UNROLL
        for (int i = kept; i < Outer::reach; ++i) slices[i] = slices[most(kept - 1, 0)];
      } else {
        SF_UNROLL
        for (int i = kept; i < Outer::reach; ++i)
          slices[i] = reduce_slice(ports.source, origin, start + i);
      }
      SF_UNROLL
      for (int j = 0; j < Inner::unroll; ++j) {
        Array<State, Outer::reach> column;
        SF_UNROLL
        for (int i = 0; i < Outer::reach; ++i) column[i] = slices[i][j];
        const auto windows = reduce_windows<Outer>(lanes_, column);
        SF_UNROLL
        for (int i = 0; i < Outer::unroll; ++i) {
          const int first_tap =
              static_cast<int>(outer + i - first) * Outer::stride * slice_taps + j * Inner::stride;
          if ((i == 0 || outer + i < last) && (j == 0 || inner + j < inner_.output())) {
            write(ports, Lanes::renumber(windows[i], -first_tap), outer + i, middle, inner + j);
          }
        }
      }
      SF_UNROLL
      for (int i = 0; i < kept; ++i) slices[i] = slices[i + advance];
    }
  }

 private:
  /// Where the item's first window starts. Taps are numbered from here until they are written.
  struct Origin {
    Index outer, middle, inner;
  };

  /// Max reads the nearest element in place of a pad: that repeats a tap, which changes nothing.
  static SF_DEVICE Index place(Index position, Index extent) {
    return Lanes::selects ? least<Index>(most<Index>(position, 0), extent - 1) : position;
  }

  template <class View>
  SF_DEVICE Slice reduce_slice(const View& x, const Origin& origin, Index position) const {
    const Index outer = place(position, outer_.input());
    Slice slice;
    SF_UNROLL
    for (int m = 0; m < Middle::window; ++m) {
      const Index middle = place(origin.middle + m, Base::middle_input());
      const bool row_exists = within(outer, outer_.input()) & within(middle, Base::middle_input());
      Array<State, Inner::reach> taps;
      SF_UNROLL
      for (int j = 0; j < Inner::reach; ++j) {
        const Index inner = place(origin.inner + j, inner_.input());
        const bool exists = Lanes::selects || (row_exists & within(inner, inner_.input()));
        taps[j] = lanes_.read(x, offset_in(x, at(outer, middle, inner)), exists,
                              static_cast<int>(inner - origin.inner));
      }
      const Slice row = reduce_windows<Inner>(lanes_, taps);
      const auto row_tap = static_cast<int>((outer - origin.outer) * slice_taps +
                                            (middle - origin.middle) * Inner::window);
      SF_UNROLL
      for (int j = 0; j < Inner::unroll; ++j) {
        const State numbered = Lanes::renumber(row[j], row_tap);
        slice[j] = m == 0 ? numbered : lanes_.combine(slice[j], numbered);
      }
    }
    return slice;
  }

  template <class Ports>
  SF_DEVICE void write(const Ports& ports, const State& state, Index outer, Index middle,
                       Index inner) const {
    const auto output = at(outer, middle, inner);
    if (ports.has_result) {
      const auto divisor = Base::template divisor<Wide<T>>(outer, middle, inner);
      ports.result.store(offset_in(ports.result, output), lanes_.finish(state, divisor));
    }
    if constexpr (same_type<Side, u8>) {
      ports.side.store(offset_in(ports.side, output), Lanes::winner_bytes(state));
    } else if constexpr (same_type<Side, i64>) {
      Pack<i64, lanes> indices;
      SF_UNROLL
      for (int i = 0; i < lanes; ++i) {
        const auto tap = static_cast<u32>(Lanes::winner(state, i));
        const auto step = [](u32 taps) { return static_cast<Index>(taps); };
        indices[i] =
            plane_index(geometry_, ports, i) +
            Base::position_index(outer * Outer::stride - outer_.pad() + step(tap / slice_taps),
                                 middle * Middle::stride - Base::middle_pad() +
                                     step(tap % slice_taps / Inner::window),
                                 inner * Inner::stride - inner_.pad() + step(tap % Inner::window));
      }
      ports.side.store(offset_in(ports.side, output), indices);
    }
  }

  Lanes lanes_;
};

}  // namespace sf
