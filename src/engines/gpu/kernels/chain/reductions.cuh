// What threads hold of a chain's reductions or moments, and how two such parts merge.
#pragma once

#include "chain/formulas.cuh"

namespace sf {

/// Sums, or with Max the largest values.
template <class W, int Count, int Lanes, bool Max>
struct Totals {
  static constexpr int quantities = Count;
  static constexpr bool commutes = !Max;  ///< To the bit, which the signs of zeros spoil for Max.
  using Single = Totals<W, Count, 1, Max>;

  SF_DEVICE Totals() {
    SF_UNROLL
    for (int i = 0; i < Count * Lanes; ++i)
      totals[i / Lanes][i % Lanes] = Max ? bit_cast<float>(0xFF800000U) : 0;
  }

  SF_DEVICE void add(int number, const Array<W, Lanes>& values, bool /*starts_batch*/) {
    using Merge = Choose<Max, math::maximum_function, math::add_function>;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) totals[number][i] = Merge::of(totals[number][i], values[i]);
  }
  SF_DEVICE Totals closed() const { return *this; }

  SF_DEVICE void merge(const Totals& other) {
    SF_UNROLL
    for (int i = 0; i < Count; ++i) add(i, other.totals[i], false);
  }
  SF_DEVICE W& quantity(int number, int lane) { return totals[number][lane]; }

  Array<Array<W, Lanes>, Count> totals;
};

template <class W, int Lanes>
struct Moments {
  static constexpr int quantities = 3;
  static constexpr bool commutes = false;
  using Single = Moments<W, 1>;

  SF_DEVICE void merge(const Moments& other) {
    const W fraction = other.count * reciprocal(most(count + other.count, W{1}));
    const W share = count > 0 ? fraction : 1;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      const W gap = other.mean[i] - mean[i];
      mean[i] = multiply_add(gap, share, mean[i]);
      squares[i] += multiply_add(gap * (count * share), gap, other.squares[i]);
    }
    count += other.count;
  }
  SF_DEVICE W& quantity(int number, int lane) {
    return number == 0 ? count : number == 1 ? mean[lane] : squares[lane];
  }

  W count;
  Array<W, Lanes> mean;
  Array<W, Lanes> squares;  ///< Of the distances from the mean.
};

/// Sums distances from its first value, which stay accurate when the mean dwarfs the spread.
template <class W, int Lanes>
struct OpenMoments {
  SF_DEVICE void add(int /*number*/, const Array<W, Lanes>& values, bool starts_batch) {
    if (starts_batch && count == 0) origin = values;
    ++count;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      const W distance = values[i] - origin[i];
      sum[i] += distance;
      squares[i] = multiply_add(distance, distance, squares[i]);
    }
  }

  SF_DEVICE Moments<W, Lanes> closed() const {
    Moments<W, Lanes> moments{static_cast<W>(count), {}, {}};
    const W share = reciprocal(most(moments.count, W{1}));
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      moments.mean[i] = multiply_add(sum[i], share, origin[i]);
      moments.squares[i] = most(multiply_add(-sum[i], sum[i] * share, squares[i]), W{0});
    }
    return moments;
  }

  int count;
  Array<W, Lanes> origin;
  Array<W, Lanes> sum;
  Array<W, Lanes> squares;
};

}  // namespace sf
