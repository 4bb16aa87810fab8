// Max over 16-bit floats, two lanes to an instruction. Tap numbers must fit 16 bits.
#pragma once

#include "pooling/reducers.cuh"

namespace sf {

/// The quickest way to apply a reducer to a pack when taps are few.
template <class Reducer, int Lanes>
struct QuickLanes : EachLane<Reducer, Lanes> {
  SF_DEVICE explicit QuickLanes(double p) : EachLane<Reducer, Lanes>{p} {}
};

#if SF_HAS_PAIRS
template <class Element, bool Magnitude, int Lanes>
  requires(is_half<Element> && Lanes > 1)
struct QuickLanes<MaxReducer<Element, int, Magnitude>, Lanes> {
  using T = Element;
  static constexpr int lanes = Lanes;
  static constexpr int pairs = Lanes / 2;
  static constexpr bool selects = true;
  struct State {
    Array<u32, pairs> values;
    Array<u32, pairs> taps;
  };

  SF_DEVICE explicit QuickLanes(double /*p*/) {}

  /// The tap must exist.
  template <class View, class Index>
  SF_DEVICE State read(const View& x, Index offset, bool /*exists*/, int tap) const {
    State state{bit_cast<Array<u32, pairs>>(x.load(offset)), {}};
    SF_UNROLL
    for (int i = 0; i < pairs; ++i) {
      if constexpr (Magnitude) state.values[i] &= 0x7FFF7FFFU;
      state.taps[i] = in_both_halves(tap);
    }
    return state;
  }

  // Compare and select, since the max instruction prefers +0 to an earlier -0.
  SF_DEVICE State combine(State earlier, const State& later) const {
    SF_UNROLL
    for (int i = 0; i < pairs; ++i) {
      const u32 wins = pair_greater_or_nan(later.values[i], earlier.values[i], T{});
      earlier.values[i] = (later.values[i] & wins) | (earlier.values[i] & ~wins);
      earlier.taps[i] = (later.taps[i] & wins) | (earlier.taps[i] & ~wins);
    }
    return earlier;
  }

  static SF_DEVICE State renumber(State state, int offset) {
    SF_UNROLL
    for (int i = 0; i < pairs; ++i) state.taps[i] += in_both_halves(offset);
    return state;
  }

  static SF_DEVICE int winner(const State& state, int lane) {
    return static_cast<u16>(state.taps[lane / 2] >> (lane % 2 * 16));
  }

  static SF_DEVICE Pack<u8, Lanes> winner_bytes(const State& state) {
    if constexpr (Lanes == 2) {
      return {{static_cast<u8>(state.taps[0]), static_cast<u8>(state.taps[0] >> 16)}};
    } else {
      Array<u32, Lanes / 4> words;
      SF_UNROLL
      for (int i = 0; i < Lanes / 4; ++i) {
        words[i] = permute_bytes(state.taps[2 * i], state.taps[2 * i + 1], 0x6420);
      }
      return bit_cast<Pack<u8, Lanes>>(words);
    }
  }

  SF_DEVICE Pack<T, Lanes> finish(const State& state, float /*divisor*/) const {
    return bit_cast<Pack<T, Lanes>>(state.values);
  }

 private:
  static SF_DEVICE u32 in_both_halves(int value) { return static_cast<u32>(value) * 0x10001U; }
};
#endif

}  // namespace sf
