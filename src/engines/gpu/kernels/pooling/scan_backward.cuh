// Backward pooling with any windows: each input loops over the outputs whose windows hold it. An
// item is a strip of inputs along the first axis.
#pragma once

#include "pooling/scan_forward.cuh"

namespace sf {

/// With Search, a max rule's winners are found again in x instead of being loaded.
template <class Rule, bool Search, int LaneCount, class IndexType, int Rank, bool Adaptive>
class ScanBackward {
 public:
  using T = typename Rule::Element;
  using Side = Choose<Search, Unused, typename Rule::Side>;
  using Index = IndexType;
  using Along = Windows<Index, Adaptive>;
  static constexpr int lanes = LaneCount;
  static constexpr int rank = Rank;
  static constexpr bool is_backward = true;
  static constexpr bool reads_x = Rule::reads_x || Search;
  static constexpr bool uses_teams = false;

  SF_DEVICE explicit ScanBackward(const PoolGeometry& geometry)
      : geometry_{geometry}, rule_{geometry.p} {}

  template <class Ports>
  SF_DEVICE void run(const Ports& ports, const Array<Index, Rank>& item) const {
    const Along outer{geometry_, 0};
    const Index first = item[0] * geometry_.strip;
    const Index last = least<Index>(first + geometry_.strip, outer.input());
    Cover cover{item, {}};
    SF_UNROLL
    for (int axis = 1; axis < Rank; ++axis) {
      cover.outputs[axis] = Along{geometry_, axis}.outputs_over(item[axis]);
    }
    SF_UNROLL_BY(1)
    for (Index i = first; i < last;) {
      const Range<Index> outputs = outer.outputs_over(i);
      cover.input[0] = i;
      cover.outputs[0] = outputs;
      Sum sum = Sum::start(true, ports, cover.input);
      gather<0>(ports, cover, {}, 0, 1, sum);
      const Pack<T, lanes> dx = narrow<T>(sum.sum);

      // An average's gradient stays the same until a window ends or another begins.
      Index until = i + 1;
      if (Rule::is_uniform && outer.dilation() == 1) {
        until = outputs.begin < outer.output() ? least(last, outer.stop(outputs.begin)) : last;
        if (outputs.end < outer.output()) until = least(until, outer.start(outputs.end));
      }
      Index offset = offset_in(ports.result, cover.input);
      SF_UNROLL_BY(1)
      for (; i < until; ++i, offset += ports.result.step(0)) ports.result.store(offset, dx);
    }
  }

 private:
  using Sum = GradientSum<Rule, lanes>;
  struct Cover {
    Array<Index, Rank> input;
    Array<Range<Index>, Rank> outputs;
  };

  /// `key` and `taps` gather the input's index in the window, and the window's size, axis by axis.
  template <int Axis, class Ports>
  SF_DEVICE void gather(const Ports& ports, const Cover& cover, Array<Index, Rank> output,
                        Index key, Index taps, Sum& sum) const {
    if constexpr (Axis == Rank) {
      const auto divisor = pool_divisor<Wide<T>>(geometry_.divisor, taps);
      sum.add(rule_, load(ports, output).prepare(rule_, divisor, geometry_, ports), key);
    } else {
      const Along windows{geometry_, Axis};
      const Index input = cover.input[Axis];
      SF_UNROLL_BY(1)
      for (Index o = cover.outputs[Axis].begin; o < cover.outputs[Axis].end; ++o) {
        const Index tap = windows.tap_at(input, o);
        if (tap < 0) continue;
        output[Axis] = o;
        gather<Axis + 1>(ports, cover, output,
                         key + (geometry_.position_indices ? input : tap) * windows.index_step(),
                         taps * windows.counted_taps(o), sum);
      }
    }
  }

  template <class Ports>
  SF_DEVICE Saved<Rule, lanes> load(const Ports& ports, const Array<Index, Rank>& output) const {
    if constexpr (Search) {
      using Forward =
          ScanForward<MaxReducer<T, Index, Rule::reads_x>, Unused, lanes, Index, Rank, Adaptive>;
      const auto state =
          Forward{geometry_}.reduce(ports.x, output, Share<Index, Rank>::everything());
      Saved<Rule, lanes> saved{ports.source.load_wide(offset_in(ports.source, output)), {}};
      SF_UNROLL
      for (int i = 0; i < lanes; ++i) saved.side[i] = state[i].tap;
      return saved;
    } else {
      return Saved<Rule, lanes>::load(true, ports, output);
    }
  }

  const PoolGeometry& geometry_;
  Rule rule_;
};

}  // namespace sf
