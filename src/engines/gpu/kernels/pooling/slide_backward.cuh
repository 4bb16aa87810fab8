// Backward pooling by cells. Along an axis, cell c is the `stride` inputs from c * stride - pad,
// and window c - m has taps m * stride onwards on it. A thread owns its cells, so nothing is
// atomic.
#pragma once

#include "pooling/slide.cuh"

namespace sf {

template <class Rule, int LaneCount, class IndexType, int Rank, class Outer, class Middle,
          class Inner>
class SlideBackward : Slide<Rank, Outer, Middle, Inner, IndexType> {
  using Base = Slide<Rank, Outer, Middle, Inner, IndexType>;
  using Base::at, Base::geometry_, Base::inner_, Base::outer_, Base::slice_taps;

 public:
  using T = typename Rule::Element;
  using Side = typename Rule::Side;
  using Index = IndexType;
  static constexpr int lanes = LaneCount;
  static constexpr int rank = Rank;
  static constexpr bool is_backward = true;
  static constexpr bool reads_x = Rule::reads_x;
  static constexpr bool uses_teams = false;

  SF_DEVICE explicit SlideBackward(const PoolGeometry& geometry)
      : Base{geometry}, rule_{geometry.p} {}

  template <class Ports>
  SF_DEVICE void run(const Ports& ports, const Array<Index, Rank>& item) const {
    const Index first = item[0] * geometry_.strip;
    const Index cells = (outer_.input() + outer_.pad() + Outer::stride - 1) / Outer::stride;
    const Index last = least<Index>(first + geometry_.strip, cells);
    const Cell cell{Base::middle_of(item), item[Rank - 1] * Inner::unroll, first, last};

    // Windows before the first cell reach into it, so the walk starts early.
    const Index begin = most<Index>(first - (Outer::overlap - 1), 0);
    Array<Slice, open_slices> sums;
    SF_UNROLL
    for (int i = 0; i < open_slices - Outer::stride; ++i) {
      sums[i + Outer::stride] = start_slice(ports, cell, begin, i);
    }

    SF_UNROLL_BY(1)
    for (Index step = begin; step < last; step += Outer::unroll) {
      Array<Sources, Outer::unroll> sources;
      SF_UNROLL
      for (int u = 0; u < Outer::unroll; ++u) sources[u] = load_sources(ports, cell, step + u);
      SF_UNROLL
      for (int u = 0; u < Outer::unroll; ++u) {
        SF_UNROLL
        for (int i = 0; i < open_slices; ++i) {
          const int later = i + Outer::stride;
          sums[i] = later < open_slices ? sums[later] : start_slice(ports, cell, step + u, i);
        }
        spread(ports, cell, step + u, sources[u], sums);
        SF_UNROLL
        for (int i = 0; i < Outer::stride; ++i) write_slice(ports, cell, step + u, i, sums[i]);
      }
    }
  }

 private:
  static constexpr int open_slices = most(Outer::window, Outer::stride);
  static constexpr int columns = Inner::unroll * Inner::stride;
  static constexpr int source_columns = Inner::unroll + Inner::overlap - 1;

  using Sum = GradientSum<Rule, lanes>;
  using Slice = Array<Array<Sum, columns>, Middle::stride>;
  /// The outputs at one step of the outer axis that have taps on the item.
  using Sources = Array<Array<Saved<Rule, lanes>, source_columns>, Middle::overlap>;

  /// The item's first cell on the middle and inner axes, and its range on the outer.
  struct Cell {
    Index middle, inner, first, last;
  };
  struct Position {
    Index outer, middle, inner;
    bool is_ours;
  };

  /// Of tap `i` of outer window `step`, at row `r` and column `j` of the item.
  SF_DEVICE Position position(const Cell& cell, Index step, int i, int r, int j) const {
    const Index outer = step * Outer::stride - outer_.pad() + i;
    const Index middle = cell.middle * Middle::stride - Base::middle_pad() + r;
    const Index inner = cell.inner * Inner::stride - inner_.pad() + j;
    const bool is_ours =
        within<Index>(step + i / Outer::stride - cell.first, cell.last - cell.first) &
        within(outer, outer_.input()) & within(middle, Base::middle_input()) &
        within(inner, inner_.input());
    return {outer, middle, inner, is_ours};
  }

  template <class Ports>
  SF_DEVICE Slice start_slice(const Ports& ports, const Cell& cell, Index step, int i) const {
    Slice slice;
    SF_UNROLL
    for (int r = 0; r < Middle::stride; ++r) {
      SF_UNROLL
      for (int j = 0; j < columns; ++j) {
        const Position p = position(cell, step, i, r, j);
        slice[r][j] = Sum::start(p.is_ours, ports, at(p.outer, p.middle, p.inner));
      }
    }
    return slice;
  }

  template <class Ports>
  SF_DEVICE Sources load_sources(const Ports& ports, const Cell& cell, Index step) const {
    Sources sources;
    SF_UNROLL
    for (int m = 0; m < Middle::overlap; ++m) {
      SF_UNROLL
      for (int s = 0; s < source_columns; ++s) {
        const Index middle = cell.middle - m;
        const Index inner = cell.inner + s - (Inner::overlap - 1);
        const bool exists = (step < least(cell.last, outer_.output())) &
                            within(middle, Base::middle_output()) & within(inner, inner_.output());
        sources[m][s] = Saved<Rule, lanes>::load(exists, ports, at(step, middle, inner));
      }
    }
    return sources;
  }

  /// Adds one step's outputs to every open slice.
  template <class Ports>
  SF_DEVICE void spread(const Ports& ports, const Cell& cell, Index step, const Sources& sources,
                        Array<Slice, open_slices>& sums) const {
    Slice shared{};  // What every slice gets from a uniform rule.
    SF_UNROLL
    for (int m = 0; m < Middle::overlap; ++m) {
      SF_UNROLL
      for (int s = 0; s < source_columns; ++s) {
        const int lead = s - (Inner::overlap - 1);
        const auto divisor =
            Base::template divisor<Wide<T>>(step, cell.middle - m, cell.inner + lead);
        const auto upstreams = sources[m][s].prepare(rule_, divisor, geometry_, ports);
        SF_UNROLL
        for (int r = 0; r < least(Middle::stride, Middle::window - m * Middle::stride); ++r) {
          SF_UNROLL
          for (int j = 0; j < columns; ++j) {
            const int inner_tap = j - lead * Inner::stride;
            if (inner_tap < 0 || inner_tap >= Inner::window) continue;
            const int slice_tap = (m * Middle::stride + r) * Inner::window + inner_tap;
            if constexpr (Rule::is_uniform) {
              shared[r][j].add(rule_, upstreams, 0);
            } else {
              SF_UNROLL
              for (int i = 0; i < Outer::window; ++i) {
                sums[i][r][j].add(rule_, upstreams,
                                  key(position(cell, step, i, r, j), i * slice_taps + slice_tap));
              }
            }
          }
        }
      }
    }
    if constexpr (Rule::is_uniform) {
      SF_UNROLL
      for (int i = 0; i < Outer::window; ++i) {
        SF_UNROLL
        for (int r = 0; r < Middle::stride; ++r) {
          SF_UNROLL
          for (int j = 0; j < columns; ++j) {
            SF_UNROLL
            for (int lane = 0; lane < lanes; ++lane)
              sums[i][r][j].sum[lane] += shared[r][j].sum[lane];
          }
        }
      }
    }
  }

  /// What a saved index is if this tap won.
  SF_DEVICE i64 key(const Position& p, int tap) const {
    if constexpr (same_type<Side, i64>)
      return Base::position_index(p.outer, p.middle, p.inner);
    else
      return tap;
  }

  template <class Ports>
  SF_DEVICE void write_slice(const Ports& ports, const Cell& cell, Index step, int i,
                             const Slice& slice) const {
    SF_UNROLL
    for (int r = 0; r < Middle::stride; ++r) {
      SF_UNROLL
      for (int j = 0; j < columns; ++j) {
        const Position p = position(cell, step, i, r, j);
        const auto dx = narrow<T>(slice[r][j].sum);
        if (p.is_ours)
          ports.result.store(offset_in(ports.result, at(p.outer, p.middle, p.inner)), dx);
      }
    }
  }

  Rule rule_;
};

}  // namespace sf
