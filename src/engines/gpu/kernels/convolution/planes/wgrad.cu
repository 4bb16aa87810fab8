// Wgrad, as far as one copy of the sums for each split. A warp takes one tile of some taps along a
// split of the pixels. Its neighbours take other tiles of the same pixels.
#include "convolution/planes/tile.cuh"

namespace sf {

/// Adds up each value over a warp. Lane l is left with the l-th part of the sums, at the front.
template <int Half = lanes / 2, int Count>
SF_DEVICE void sum_and_deal(Array<float, Count>& values) {
  constexpr int kept = Count / lanes * Half;
  const bool upper = (thread_index() & Half) != 0;
  SF_UNROLL
  for (int i = 0; i < kept; ++i) {
    const float sent = upper ? values[i] : values[i + kept];
    const float own = upper ? values[i + kept] : values[i];
    values[i] = own + bit_cast<float>(shuffle_xor(bit_cast<u32>(sent), Half));
  }
  if constexpr (Half > 1) sum_and_deal<Half / 2>(values);
}

/// Where a tap lies in its window. One beyond the last is taken for the last.
template <class S>
SF_DEVICE Spot<S> tap_move(const PlanesWeightArguments& a, int tap) {
  tap = least(tap, a.taps - 1);
  Array<int, 3> at{};
  SF_UNROLL
  for (int i = 2; i >= S::first_axis; --i) at[i] = peel(tap, a.window[i]) * a.dilations[i];
  return Spot<S>::of(a.x_layout, at);
}

template <class S, int Taps>
SF_KERNEL(planes_threads)
void planes_wgrad(const PlanesWeightArguments a) {
  using T = typename S::T;
  constexpr int lane_sums = (Taps * S::weights + lanes - 1) / lanes;
  const auto lane = static_cast<int>(thread_index() % lanes);
  int split = static_cast<int>(block_index() * (planes_threads / lanes) + thread_index() / lanes);
  const int first_tap = peel(split, a.tap_tiles) * Taps;
  const int depth = peel(split, a.chunks) * S::depth;
  const int filter = peel(split, a.slices) * S::results;
  const int channel = divide(filter, a.group_filters) * a.group_channels + depth;
  Array<Spot<S>, Taps> moves;
  SF_UNROLL
  for (int t = 0; t < Taps; ++t) {
    moves[t] = tap_move<S>(a, first_tap + t);
    moves[t].offset += channel * a.x_layout.channel_step;
  }
  await_earlier_kernels();

  const int begin = split * a.split_pixels;
  const int end = least(begin + a.split_pixels, a.pixels);
  Array<float, lane_sums * lanes> sums{};
  SF_UNROLL_BY(1)
  for (int pixel = begin + lane; pixel < end; pixel += lanes) {
    const StreamPlace place{a.stream, pixel};
    const auto own = Spot<S>::of(a.y_layout, place.at, place.image);
    const auto corner = Spot<S>::of(a.x_layout, place.corner(a.stream).at, place.image);
    const Channels<T, S::results> dy{static_cast<const T*>(a.y),
                                     own.offset + filter * a.y_layout.channel_step,
                                     a.y_layout.channel_step, true};
    Array<Channels<T, S::sources>, Taps> x;
    SF_UNROLL
    for (int t = 0; t < Taps; ++t) {
      x[t] = {static_cast<const T*>(a.x), corner.offset + moves[t].offset, a.x_layout.channel_step,
              corner.allows(moves[t], a.x_layout)};
    }
    SF_UNROLL
    for (int i = 0; i < Taps * S::weights; ++i) {
      const int w = i % S::weights;
      sums[i] = multiply_add(x[i / S::weights][S::source_of(w)], dy[S::result_of(w)], sums[i]);
    }
  }

  sum_and_deal(sums);
  if (begin >= end) return;
  SF_UNROLL
  for (int i = 0; i < lane_sums; ++i) {
    const int number = lane * lane_sums + i;
    const int tap = first_tap + number / S::weights;
    const int w = number % S::weights;
    const i64 line = (i64{split} * a.filters + filter + S::result_of(w)) * a.taps + tap;
    if (tap < least(first_tap + Taps, a.taps)) {
      static_cast<float*>(
          a.partials)[line * a.group_channels + depth + S::source_of(w) % S::depth] = sums[i];
    }
  }
}

}  // namespace sf
