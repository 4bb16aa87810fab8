// Keeps NaN and infinity where the formula has them.
//
// Fast kernels multiply some inputs by fillers: zeros for padding, for another group's channels, or
// beyond a window. Such a product is zero or NaN, so any sum that is not NaN is right. The others
// are worked out again here. An element is named by its first two coordinates and its place in the
// plane.
#pragma once

#include "convolution/formula.cuh"
#include "convolution/gemm.cuh"
#include "team.cuh"

namespace sf {

struct NoRepair {};

/// For fprop and dgrad.
template <class T>
class ResultRepair {
 public:
  SF_DEVICE explicit ResultRepair(const Formula& f) : f_{f} {}

  SF_DEVICE Wide<T> operator()(Wide<T> sum, bool exists, int image, int channel, int place) const {
    return exists && is_nan(sum) ? element(image, channel, place).sum(f_) : sum;
  }

  /// For a result that has been stored, bias included. The pixel counts over the whole batch.
  SF_DEVICE void in_place(int pixel, int channel) const {
    const auto place = Point<int>::peeled(pixel, f_, &FormulaAxis::results);
    const ResultElement<T, int> stored{pixel, channel, place};
    if (is_nan(widen(*stored.address(f_)))) stored.store(f_);
  }

  /// For a thread's sums of a GEMM: sum(i) is the one at row(i) and column(i) of the
  /// tile.
  template <int Count, class Sum, class Row, class Column>
  SF_DEVICE void in_tile(const PixelProblem& p, const Item& item, const Phase& phase,
                         const Sum& sum, const Row& row, const Column& column) const {
    // Registers cannot be indexed, so each step looks through all of them.
    SF_UNROLL_BY(1)
    for (int first = 0; first < Count; first += 32) {
      u32 pending = 0;
      SF_UNROLL
      for (int i = 0; i < Count; ++i)
        pending |= u32{i / 32 == first / 32 && is_nan(sum(i))} << i % 32;
      SF_UNROLL_BY(1)
      for (; pending != 0; pending &= pending - 1) {
        const int number = first + lowest_bit(pending);
        const StreamPlace pixel{p.stream, item.first_row + row(number)};
        bool exists = pixel.image < p.images && column(number) < item.channels;
        int place = 0;
        SF_UNROLL
        for (int i = 0; i < 3; ++i) {
          const int at = phase.position(p, pixel, i);
          exists &= at < p.axes[i].extent;
          place = place * p.axes[i].extent + at;
        }
        if (!exists) continue;
        const Wide<T> value =
            element(pixel.image, item.first_channel + column(number), place).sum(f_);
        if (is_nan(value)) continue;
        SF_UNROLL
        for (int i = 0; i < Count; ++i) sum(i) = i == number ? value : sum(i);
      }
    }
  }

 private:
  SF_DEVICE ResultElement<T, int> element(int image, int channel, int place) const {
    return {image, channel, Point<int>::peeled(place, f_, &FormulaAxis::results)};
  }

  const Formula& f_;
};

/// For wgrad, whose sums are long: a warp works out one at a time. Most NaNs are true ones, and the
/// same few pixels cause them. So each lane remembers such a pixel, and those are tried first.
template <class T>
class WeightRepair {
  using W = Wide<T>;
  using Element = WeightElement<T, int>;

 public:
  SF_DEVICE explicit WeightRepair(const Formula& f) : f_{f} {}

  /// The whole warp must call it.
  SF_DEVICE W operator()(W sum, bool exists, int filter, int channel, int tap) {
    SF_UNROLL_BY(1)
    for (bool pending = exists && is_nan(sum);;) {
      W witnessed = 0;
      SF_UNROLL_BY(1)
      for (u64 left = ballot(witness_ >= 0); left != 0 && ballot(pending) != 0; left &= left - 1) {
        const int pixel = from_lane(witness_, lowest_bit(left));
        if (pending) witnessed = Element{f_, filter, channel, tap}.add(f_, pixel, true, witnessed);
        pending &= !is_nan(witnessed);
      }
      const u64 waiting = ballot(pending);
      if (waiting == 0) return sum;
      const int owner = lowest_bit(waiting);
      const W total = work_out(
          {f_, from_lane(filter, owner), from_lane(channel, owner), from_lane(tap, owner)});
      if (lane() != owner) continue;
      sum = total;
      pending = false;
    }
  }

 private:
  static SF_DEVICE int lane() { return static_cast<int>(thread_index() % lanes); }
  static SF_DEVICE int from_lane(int value, int lane) {
    return static_cast<int>(shuffle(static_cast<u32>(value), lane));
  }

  SF_DEVICE W work_out(const Element& element) {
    constexpr int batch = 2;
    const auto pixels = static_cast<int>(f_.pixels);
    W total = 0;
    SF_UNROLL_BY(1)
    for (int first = 0; first < pixels && !is_nan(total); first += batch * lanes) {
      Array<W, 1> part{};
      SF_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int pixel = first + i * lanes + lane();
        const W product = element.add(f_, pixel, pixel < pixels, 0);
        if (!is_finite(product)) witness_ = pixel;
        part[0] += product;
      }
      total += merge_lanes(AddLanes{}, part, lanes == 32 ? 5 : 6)[0];
    }
    return total;
  }

  const Formula& f_;
  int witness_ = -1;  ///< A pixel whose product was not finite, for some element.
};

}  // namespace sf
