// Convolution in any direction, for any geometry and strides. Each loop of a sum is clipped to the
// terms that the formula has, so padding and stride cost nothing, and there are no fillers.
#include "convolution/arguments.hpp"
#include "pack.cuh"
#include "team.cuh"

namespace sf {

/// A thread's place in the three tensors.
template <class Index>
struct Offsets {
  Index source = 0;
  Index factor = 0;
  Index result = 0;

  /// Returns the coordinate.
  SF_DEVICE Index add(const GeneralDigit& digit, Index flat, int scale = 1) {
    flat = divide(flat, digit.inner);
    const Index at = peel(flat, digit.extent) * scale;
    source += at * static_cast<Index>(digit.source_step);
    factor += at * static_cast<Index>(digit.factor_step);
    result += at * static_cast<Index>(digit.result_step);
    return at;
  }
};

template <class Index>
struct Terms {
  Index source;  ///< The first one's, as is the next.
  Index factor;
  Index count;
};

template <class Index>
SF_DEVICE Terms<Index> terms_of(const GeneralLoop& loop, Index result) {
  const Index start = result * static_cast<Index>(loop.stride.value) - static_cast<Index>(loop.pad);
  const Index first = divide_up(most<Index>(-start, 0), loop.dilation);
  const Index end =
      divide_up(most<Index>(static_cast<Index>(loop.sources) - start, 0), loop.dilation);
  return {start + first * static_cast<Index>(loop.dilation.value), first,
          least(end, static_cast<Index>(loop.window)) - first};
}

/// Something that equals the product, modulo skip.
SF_DEVICE i32 times_inverse(const GeneralLoop& loop, i32 value) {
  return value * static_cast<i32>(loop.inverse);
}
/// By doubling, since 64 bits may not hold it.
SF_DEVICE i64 times_inverse(const GeneralLoop& loop, i64 value) {
  const auto skip = static_cast<u64>(loop.skip.value);
  u64 product = 0;
  for (u64 left = loop.inverse, doubled = value; left != 0; left /= 2, doubled = 2 * doubled % skip)
    product = (product + left % 2 * doubled) % skip;
  return static_cast<i64>(product);
}

template <class Index>
SF_DEVICE Terms<Index> transposed_terms_of(const GeneralLoop& loop, Index result) {
  const Index place = result + static_cast<Index>(loop.pad);
  const auto reach = static_cast<Index>((loop.window - 1) * loop.dilation.value);
  if (place < 0) return {};
  Index first = divide_up(most<Index>(place - reach, 0), loop.stride);
  const Index last = least(divide(place, loop.stride), static_cast<Index>(loop.sources) - 1);
  if (loop.dilation.value > 1) {
    // Only every skip-th source has a tap on this place, if any has.
    Index reduced = place;
    if (peel(reduced, loop.common) != 0) return {};
    Index ahead = times_inverse(loop, peel(reduced, loop.skip));
    Index behind = first;
    ahead += static_cast<Index>(loop.skip.value) - peel(behind, loop.skip);
    first += peel(ahead, loop.skip);
  }
  if (first > last) return {};
  return {first, divide(place - first * static_cast<Index>(loop.stride.value), loop.dilation),
          divide(last - first, loop.skip) + 1};
}

/// Each loop has a total of its own, which keeps long sums accurate.
template <class T, class Index, int Loops, int Images>
struct Summation {
  using Sums = Array<Wide<T>, Images>;

  template <int Level>
  SF_DEVICE Sums sum(Index source, Index factor) const {
    const GeneralLoop& loop = a.loops[Level];
    const Index ways = Index{1} << (loop.team_bits + loop.split_bits);
    const Index source_step = static_cast<Index>(loop.source_step) * ways;
    const Index factor_step = static_cast<Index>(loop.factor_step) * ways;
    Sums sums{};
    if constexpr (Level + 1 < Loops) {
      SF_UNROLL_BY(1)
      for (Index i = 0; i < counts[Level]; ++i, source += source_step, factor += factor_step)
        sums = AddLanes{}.merge(sums, sum<Level + 1>(source, factor));
    } else {
      SF_UNROLL_BY(4)
      for (Index i = 0; i < counts[Level]; ++i, source += source_step, factor += factor_step) {
        const Wide<T> by = widen(read_only(static_cast<const T*>(a.factors) + factor));
        SF_UNROLL
        for (int image = 0; image < Images; ++image)
          sums[image] = multiply_add(widen(read_only(images[image] + source)), by, sums[image]);
      }
    }
    return sums;
  }

  const GeneralArguments& a;
  Array<const T*, Images> images{};
  Array<Index, Loops> counts{};
};

/// A thread takes one result of several images, which share their terms and factors. A team of
/// lanes, and then splits, share out a sum.
template <class T, class Result, class Index, int Loops, int Images, bool Transposed>
SF_KERNEL(conv_threads)
void conv_general(const GeneralArguments a) {
  await_earlier_kernels();
  const Index thread = static_cast<Index>(block_index()) * conv_threads + thread_index();
  const bool exists = thread < static_cast<Index>(a.threads);
  const Index member = thread & ((1 << a.team_bits) - 1);
  Index split = thread >> a.team_bits;
  const Index flat = peel(split, a.results);

  Offsets<Index> at;
  const Index column = at.add(a.column, flat);
  const Index channel = column + at.add(a.group, flat) * static_cast<Index>(a.column.extent.value);
  const Index images = static_cast<Index>(a.image_count) - at.add(a.images, flat, Images);
  Summation<T, Index, Loops, Images> summation{a};
  SF_UNROLL
  for (int i = 0; i < Images; ++i) {
    summation.images[i] =
        static_cast<const T*>(a.source) + least<Index>(i, images - 1) * a.images.source_step;
  }
  bool has_terms = exists;
  SF_UNROLL
  for (int i = 0; i < Loops; ++i) {
    const GeneralLoop& loop = a.loops[i];
    const Index result = at.add(loop.digit, flat);
    const Terms<Index> terms =
        Transposed ? transposed_terms_of(loop, result) : terms_of(loop, result);
    const Index way = ((split >> loop.split_shift) & ((1 << loop.split_bits) - 1))
                          << loop.team_bits |
                      (loop.team_bits > 0 ? member : 0);
    summation.counts[i] = ((terms.count - way - 1) >> (loop.team_bits + loop.split_bits)) + 1;
    has_terms &= summation.counts[i] > 0;
    if (!has_terms) continue;
    at.source += terms.source * static_cast<Index>(loop.source_stride) +
                 way * static_cast<Index>(loop.source_step);
    at.factor += terms.factor * static_cast<Index>(loop.factor_stride) +
                 way * static_cast<Index>(loop.factor_step);
  }

  Array<Wide<T>, Images> sums{};
  if (has_terms) sums = summation.template sum<0>(at.source, at.factor);
  sums = merge_lanes(AddLanes{}, sums, a.team_bits);
  if (!exists || member != 0) return;
  SF_UNROLL
  for (int i = 0; i < Images; ++i) {
    if (a.partials != nullptr) {
      static_cast<Wide<T>*>(a.partials)[(split * Images + i) * a.results.value + flat] = sums[i];
    } else if (i < images) {
      Result* const to = static_cast<Result*>(a.result) + at.result + i * a.images.result_step;
      if (a.bias != nullptr) sums[i] += widen(static_cast<const T*>(a.bias)[channel * a.bias_step]);
      if (a.accumulate) sums[i] += widen(*to);
      store_pack(to, narrow<Result, 1>({sums[i]}));
    }
  }
}

}  // namespace sf
