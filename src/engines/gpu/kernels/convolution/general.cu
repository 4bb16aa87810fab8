// Convolution for any geometry and strides: a thread for each result, or each split of one.
#include "convolution/arguments.hpp"
#include "convolution/formula.cuh"
#include "team.cuh"

namespace sf {

/// Fprop or dgrad.
template <class T, class Index>
SF_KERNEL(conv_threads)
void conv_general(const GeneralArguments a) {
  await_earlier_kernels();
  Index image = static_cast<Index>(block_index()) * conv_threads + thread_index();
  if (image >= static_cast<Index>(a.results)) return;
  Index channel = peel(image, a.inner_channels);
  const auto place = Point<Index>::peeled(image, a.formula, &FormulaAxis::results);
  channel += peel(image, a.outer_channels);
  ResultElement<T, Index>{image, channel, place}.store(a.formula);
}

template <class T, class Index>
SF_KERNEL(conv_threads)
void wgrad_general(const GeneralArguments a) {
  await_earlier_kernels();
  const Formula& f = a.formula;
  const i64 thread = i64{block_index()} * conv_threads + thread_index();
  if (thread >= a.results * a.splits) return;
  const i64 split = thread / a.results;
  auto rest = static_cast<Index>(thread % a.results);
  const Index channel = peel(rest, f.group_depth);
  const auto taps = static_cast<Index>(window_taps(f));
  const WeightElement<T, Index> element{f, rest / taps, channel, rest % taps};

  Wide<T> sum = 0;
  const auto end = static_cast<Index>(least((split + 1) * a.split_pixels, f.pixels));
  for (auto pixel = static_cast<Index>(split * a.split_pixels); pixel < end; ++pixel)
    sum = element.add(f, pixel, true, sum);
  static_cast<Wide<T>*>(a.partials)[thread] = sum;
}

/// A block sums one split of the pixels for Across packs of filters.
template <class T, int Lanes, int Across, class Index>
SF_KERNEL(conv_threads)
void bias_gradient(const GeneralArguments a) {
  await_earlier_kernels();
  const Formula& f = a.formula;
  constexpr int members = conv_threads / Across;
  const int member = static_cast<int>(thread_index()) / Across;
  const i64 split = block_index() % a.splits;
  const i64 filter = (block_index() / a.splits * Across + thread_index() % Across) * Lanes;
  const T* const dy = static_cast<const T*>(f.result) + filter * f.result_strides[1];
  const auto end =
      static_cast<Index>(filter < a.filters ? least((split + 1) * a.split_pixels, f.pixels) : 0);

  Array<Wide<T>, Lanes> sums{};
  SF_UNROLL_BY(4)
  for (auto pixel = static_cast<Index>(split * a.split_pixels + member); pixel < end;
       pixel += members) {
    Index image = pixel;
    const Index offset = Point<Index>::peeled(image, f, &FormulaAxis::results)
                             .template offset<Index>(f.result_strides);
    sums =
        AddLanes{}.merge(sums, widen(load_pack<Lanes>(dy + image * f.result_strides[0] + offset)));
  }
  int team_bits = 0;
  while (1 << team_bits < members) ++team_bits;
  sums = merge_team(AddLanes{}, sums, member, team_bits, Across);
  if (member != 0 || filter >= a.filters) return;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i)
    static_cast<Wide<T>*>(a.partials)[split * a.filters + filter + i] = sums[i];
}

}  // namespace sf
