// Forward pooling with any windows: an item is one output, whose taps are looped over.
#pragma once

#include "pooling/ports.cuh"
#include "pooling/reducers.cuh"

namespace sf {

/// The taps that one member of a team takes: first, first + step, ... along each axis.
template <class Index, int Rank>
struct Share {
  Array<Index, Rank> first;
  Array<Index, Rank> step;

  /// A team has 2^bits[axis] members along each axis.
  static SF_DEVICE Share of(int member, const u8 (&bits)[pool_max_axes]) {
    Share share;
    SF_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      share.step[axis] = 1 << bits[axis];
      share.first[axis] = member & (share.step[axis] - 1);
      member >>= bits[axis];
    }
    return share;
  }

  static SF_DEVICE Share everything() { return of(0, {}); }
};

template <class Reducer, class IndexElement, int LaneCount, class IndexType, int Rank,
          bool Adaptive>
class ScanForward {
 public:
  using T = typename Reducer::Element;
  using Side = IndexElement;
  using Index = IndexType;
  using Lanes = EachLane<Reducer, LaneCount>;
  using State = typename Lanes::State;
  using Output = Array<Index, Rank>;
  using Along = Windows<Index, Adaptive>;
  static constexpr int lanes = LaneCount;
  static constexpr int rank = Rank;
  static constexpr bool is_backward = false;
  static constexpr bool reads_x = false;
  static constexpr bool uses_teams = true;

  SF_DEVICE explicit ScanForward(const PoolGeometry& geometry)
      : geometry_{geometry}, lanes_{geometry.p} {}

  SF_DEVICE const Lanes& lane_reducer() const { return lanes_; }
  SF_DEVICE State nothing() const { return lanes_.padding(-1); }

  template <class View>
  SF_DEVICE State reduce(const View& x, const Output& output,
                         const Share<Index, Rank>& share) const {
    Array<Walk, Rank> walks;
    Index offset = 0;
    Index tap = 0;
    Index tap_step = 1;
    bool is_empty = false;
    SF_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const Along windows{geometry_, axis};
      const Range<Index> taps = windows.taps(output[axis]);
      const Index first = taps.begin + share.first[axis];
      const Index step = share.step[axis];
      walks[axis] = {taps.end - first, step, step * windows.dilation() * x.step(axis),
                     step * tap_step};
      offset += (windows.start(output[axis]) + first * windows.dilation()) * x.step(axis);
      tap += first * tap_step;
      tap_step *= windows.window();
      is_empty |= first >= taps.end;
    }
    return is_empty ? nothing() : reduce_axis<0>(x, walks, offset, tap);
  }

  template <class Ports>
  SF_DEVICE void write(const Ports& ports, const Output& output, const State& state) const {
    if (ports.has_result) {
      ports.result.store(offset_in(ports.result, output),
                         lanes_.finish(state, divisor_of<Wide<T>, Adaptive>(geometry_, output)));
    }
    if constexpr (!same_type<Side, Unused>) {
      Pack<Side, lanes> indices;
      SF_UNROLL
      for (int i = 0; i < lanes; ++i) {
        const Index tap = Lanes::winner(state, i);
        indices[i] = static_cast<Side>(most<Index>(tap, 0));
        if constexpr (same_type<Side, i64>) {
          if (!geometry_.position_indices) continue;
          indices[i] = tap < 0 ? -1
                               : plane_index(geometry_, ports, i) +
                                     index_of_tap<Adaptive>(geometry_, output, tap);
        }
      }
      ports.side.store(offset_in(ports.side, output), indices);
    }
  }

 private:
  /// Loads in flight along the innermost axis.
  static constexpr int batch = 4;

  /// The loop over one axis: `left` taps remain, of which every `step`th is ours.
  struct Walk {
    Index left, step, offset_step, tap_step;
  };

  template <int Axis, class View>
  SF_DEVICE State reduce_axis(const View& x, const Array<Walk, Rank>& walks, Index offset,
                              Index tap) const {
    using Tap = typename Lanes::Tap;
    constexpr int per_turn = Axis == Rank - 1 ? batch : 1;
    const Walk& walk = walks[Axis];
    // Numbered as the first tap, which then stands if nothing beats the padding.
    State total = lanes_.padding(static_cast<Tap>(tap));
    for (Index left = walk.left; left > 0;) {
      State block = Lanes::selects ? total : nothing();
      const Index until = Lanes::selects ? 0 : most<Index>(left - summed_block * walk.step, 0);
      SF_UNROLL_BY(1)
      do {
        if constexpr (Axis < Rank - 1) {
          block = lanes_.combine(block, reduce_axis<Axis + 1>(x, walks, offset, tap));
        } else {
          Array<State, batch> taps;
          SF_UNROLL
          for (int i = 0; i < batch; ++i) {
            taps[i] = lanes_.read(x, offset + i * walk.offset_step, i == 0 || i * walk.step < left,
                                  static_cast<Tap>(tap + i * walk.tap_step));
          }
          SF_UNROLL
          for (int i = 0; i < batch; ++i) block = lanes_.combine(block, taps[i]);
        }
        left -= per_turn * walk.step;
        offset += per_turn * walk.offset_step;
        tap += per_turn * walk.tap_step;
      } while (left > until);
      total = Lanes::selects ? block : lanes_.combine(total, block);
    }
    return total;
  }

  const PoolGeometry& geometry_;
  Lanes lanes_;
};

}  // namespace sf
