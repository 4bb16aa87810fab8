// How a window's taps become one value. A reducer turns a tap into a State, combines an earlier
// State with a later one, merges two States in either order, and finishes the last.
#pragma once

#include "pack.cuh"

namespace sf {

/// Taps that are summed on their own before joining the total, so that long sums stay accurate.
constexpr int summed_block = 64;

template <class Number>
SF_DEVICE Number infinity() {
  return static_cast<Number>(bit_cast<float>(0x7F800000U));
}

/// The first of the largest values, or else the last NaN. With Magnitude, the infinity norm.
template <class T, class TapNumber, bool Magnitude>
struct MaxReducer {
  using Element = T;
  using Tap = TapNumber;
  struct State {
    Wide<T> value;
    Tap tap;  ///< -1 if there was none.
  };
  static constexpr bool selects = true;

  SF_DEVICE explicit MaxReducer(double /*p*/) {}

  /// An element that never wins.
  static SF_DEVICE T padding() {
    if constexpr (Magnitude || same_type<T, u8>)
      return T{};
    else if constexpr (same_type<T, i8>)
      return -128;
    else if constexpr (is_half<T>)
      return T{same_type<T, f16> ? u16{0xFC00} : u16{0xFF80}};
    else
      return -infinity<T>();
  }

  SF_DEVICE State begin(auto x, Tap tap) const {
    if constexpr (Magnitude)
      return {magnitude(widen(x)), tap};
    else
      return {widen(x), tap};
  }

  SF_DEVICE State combine(State earlier, State later) const {
    const bool wins = (later.value > earlier.value) | (later.value != later.value);
    return {wins ? later.value : earlier.value, wins ? later.tap : earlier.tap};
  }

  SF_DEVICE State merge(State a, State b) const {
    const bool in_order = b.tap < 0 || (a.tap >= 0 && a.tap < b.tap);
    return combine(in_order ? a : b, in_order ? b : a);
  }

  SF_DEVICE Wide<T> finish(State state, Wide<T> /*divisor*/) const { return state.value; }
};

/// What the reducers that add have in common. Pads are zeros, and taps go unnumbered.
template <class T>
struct Adding {
  using Element = T;
  using Tap = int;
  static constexpr bool selects = false;

  static SF_DEVICE T padding() { return T{}; }
};

/// The average, or with Magnitude the 1-norm.
template <class T, bool Magnitude>
struct SumReducer : Adding<T> {
  using State = Wide<T>;

  SF_DEVICE explicit SumReducer(double /*p*/) {}

  SF_DEVICE State begin(auto x, int) const { return Magnitude ? magnitude(widen(x)) : widen(x); }
  SF_DEVICE State combine(State a, State b) const { return a + b; }
  SF_DEVICE State merge(State a, State b) const { return a + b; }

  SF_DEVICE State finish(State sum, State divisor) const {
    if constexpr (Magnitude) return sum;
    if constexpr (same_type<T, double>) return sum / divisor;
    const State scale = reciprocal(divisor);
    const State estimate = sum * scale;
    if constexpr (is_half<T>) return estimate;
    // One correction, so that a quotient that is exact comes out exact.
    const State corrected = multiply_add(multiply_add(-estimate, divisor, sum), scale, estimate);
    return corrected == corrected ? corrected : estimate;
  }
};

/// The 2-norm. Squares are summed at three scales, one of which neither overflows nor vanishes.
template <class T>
struct SquaresReducer : Adding<T> {
  using Number = Wide<T>;
  struct State {
    Number plain, shrunk, grown;
  };

  SF_DEVICE explicit SquaresReducer(double /*p*/) {}

  SF_DEVICE State begin(auto element, int) const {
    const Number x = widen(element);
    return {x * x, (x * shrink) * (x * shrink), (x * grow) * (x * grow)};
  }
  SF_DEVICE State combine(State a, State b) const {
    return {a.plain + b.plain, a.shrunk + b.shrunk, a.grown + b.grown};
  }
  SF_DEVICE State merge(State a, State b) const { return combine(a, b); }

  SF_DEVICE Number finish(State sums, Number /*divisor*/) const {
    if constexpr (same_type<T, f16>) return square_root(sums.plain);  // Its squares fit a float.
    const bool huge = sums.plain == infinity<Number>();
    const bool tiny = sums.plain < shrink;
    return square_root(huge   ? sums.shrunk
                       : tiny ? sums.grown
                              : sums.plain) *
           (huge   ? grow
            : tiny ? shrink
                   : Number{1});
  }

 private:
  static constexpr Number grow = static_cast<Number>(same_type<T, double> ? 0x1p700 : 0x1p96);
  static constexpr Number shrink = 1 / grow;
};

/// Any other norm, as largest * sum^(1/p) with each term relative to the largest magnitude.
template <class T>
struct PowersReducer : Adding<T> {
  using Number = Wide<T>;
  struct State {
    Number largest, sum;
  };

  SF_DEVICE explicit PowersReducer(double p) : p_{static_cast<Number>(p)}, root_{1 / p_} {}

  SF_DEVICE State begin(auto x, int) const { return {magnitude(widen(x)), 1}; }

  SF_DEVICE State combine(State a, State b) const {
    const bool b_leads = b.largest > a.largest || b.largest != b.largest;
    const State high = b_leads ? b : a;
    const State low = b_leads ? a : b;
    // Equal magnitudes include two zeros and two infinities, which have no quotient.
    const Number weight =
        low.largest == high.largest ? 1 : power(quotient(low.largest, high.largest), p_);
    return {high.largest, multiply_add(low.sum, weight, high.sum)};
  }
  SF_DEVICE State merge(State a, State b) const { return combine(a, b); }

  SF_DEVICE Number finish(State state, Number /*divisor*/) const {
    return state.largest == 0 ? 0 : state.largest * power(state.sum, root_);
  }

 private:
  Number p_;
  Number root_;
};

/// A reducer applied to each lane of a pack.
template <class Reducer, int Lanes>
struct EachLane {
  using T = typename Reducer::Element;
  using Tap = typename Reducer::Tap;
  using State = Array<typename Reducer::State, Lanes>;
  static constexpr int lanes = Lanes;
  static constexpr bool selects = Reducer::selects;

  SF_DEVICE explicit EachLane(double p) : reducer{p} {}

  SF_DEVICE State padding(Tap tap) const {
    State state;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) state[i] = reducer.begin(Reducer::padding(), tap);
    return state;
  }

  /// One tap, or padding if it does not exist.
  template <class View, class Index>
  SF_DEVICE State read(const View& x, Index offset, bool exists, Tap tap) const {
    const auto values = x.load_wide(offset, exists);
    State state;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      state[i] = reducer.begin(exists || !selects ? values[i] : widen(Reducer::padding()), tap);
    }
    return state;
  }

  SF_DEVICE State combine(State earlier, const State& later) const {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) earlier[i] = reducer.combine(earlier[i], later[i]);
    return earlier;
  }

  SF_DEVICE State merge(State a, const State& b) const {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) a[i] = reducer.merge(a[i], b[i]);
    return a;
  }

  /// Adds to the winners' tap numbers.
  static SF_DEVICE State renumber(State state, Tap offset) {
    if constexpr (selects) {
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i) state[i].tap += offset;
    }
    return state;
  }

  static SF_DEVICE Tap winner(const State& state, int lane) { return state[lane].tap; }

  static SF_DEVICE Pack<u8, Lanes> winner_bytes(const State& state) {
    Pack<u8, Lanes> bytes;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) bytes[i] = static_cast<u8>(state[i].tap);
    return bytes;
  }

  SF_DEVICE Pack<T, Lanes> finish(const State& state, Wide<T> divisor) const {
    Array<Wide<T>, Lanes> values;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) values[i] = reducer.finish(state[i], divisor);
    return narrow<T>(values);
  }

  Reducer reducer;
};

}  // namespace sf
