// Convolution for any geometry and strides: a thread for each result, or each share of one.
#include "convolution/points.cuh"
#include "team.cuh"

namespace sf {

/// Fprop or dgrad.
template <class T, class Index, Direction Way>
SF_KERNEL(conv_threads)
void conv_general(const ConvArguments a) {
  await_earlier_kernels();
  constexpr bool forward = Way == Direction::fprop;
  Index image = static_cast<Index>(block_index()) * conv_threads + thread_index();
  if (image >= static_cast<Index>(a.results)) return;
  Index channel = peel(image, a.inner_channels);
  const auto own = Point<Index>::peeled(image, a, forward ? &ConvAxis::narrow : &ConvAxis::wide);
  channel += peel(image, a.outer_channels);

  const auto& source_strides = forward ? a.wide_strides : a.narrow_strides;
  const auto& result_strides = forward ? a.narrow_strides : a.wide_strides;
  const auto depth = static_cast<Index>((forward ? a.group_channels : a.group_filters).value);
  Index group = channel;
  const Index in_group = peel(group, forward ? a.group_filters : a.group_channels);
  const T* const source = static_cast<const T*>(forward ? a.wide : a.narrow) +
                          image * source_strides[0] + group * depth * source_strides[1];
  const T* const weights =
      static_cast<const T*>(a.weights) +
      (forward ? channel * a.weight_strides[0]
               : group * depth * a.weight_strides[0] + in_group * a.weight_strides[1]);
  const auto source_step = static_cast<Index>(source_strides[1]);
  const auto weight_step = static_cast<Index>(a.weight_strides[forward ? 1 : 0]);

  Wide<T> total = 0;
  for (Index number = 0; number < static_cast<Index>(window_taps(a)); ++number) {
    Index flat = number;
    const auto tap = Point<Index>::peeled(flat, a, &ConvAxis::window);
    Point<Index> other;
    if (!(forward ? find_wide(a, own, tap, other) : find_narrow(a, own, tap, other))) continue;
    const T* const x = source + other.offset(source_strides);
    const T* const w = weights + tap.offset(a.weight_strides);
    Wide<T> sum = 0;
    for (Index i = 0; i < depth; ++i) {
      sum = multiply_add(widen(read_only(x + i * source_step)),
                         widen(read_only(w + i * weight_step)), sum);
    }
    total += sum;
  }
  T* const result = static_cast<T*>(forward ? a.narrow : a.wide) + image * result_strides[0] +
                    channel * result_strides[1] + own.offset(result_strides);
  store_result(a, result, channel, total);
}

template <class T, class Index>
SF_KERNEL(conv_threads)
void wgrad_general(const ConvArguments a) {
  await_earlier_kernels();
  const i64 thread = i64{block_index()} * conv_threads + thread_index();
  if (thread >= a.results * a.shares) return;
  const i64 share = thread / a.results;
  auto filter = static_cast<Index>(thread % a.results);
  const Index in_group = peel(filter, a.group_channels);
  const auto tap = Point<Index>::peeled(filter, a, &ConvAxis::window);
  const Index channel =
      divide(filter, a.group_filters) * static_cast<Index>(a.group_channels.value) + in_group;
  const T* const x = static_cast<const T*>(a.wide) + channel * a.wide_strides[1];
  const T* const dy = static_cast<const T*>(a.narrow) + filter * a.narrow_strides[1];

  Wide<T> sum = 0;
  const auto end = static_cast<Index>(least((share + 1) * a.share_pixels, a.pixels));
  for (auto pixel = static_cast<Index>(share * a.share_pixels); pixel < end; ++pixel) {
    Index image = pixel;
    const auto narrow = Point<Index>::peeled(image, a, &ConvAxis::narrow);
    if (Point<Index> wide; find_wide(a, narrow, tap, wide)) {
      sum = multiply_add(
          widen(read_only(x + image * a.wide_strides[0] + wide.offset(a.wide_strides))),
          widen(read_only(dy + image * a.narrow_strides[0] + narrow.offset(a.narrow_strides))),
          sum);
    }
  }
  static_cast<Wide<T>*>(a.weights)[thread] = sum;
}

/// A block sums one share of the pixels for Across packs of filters.
template <class T, int Lanes, int Across, class Index>
SF_KERNEL(conv_threads)
void bias_gradient(const ConvArguments a) {
  await_earlier_kernels();
  constexpr int members = conv_threads / Across;
  const int member = static_cast<int>(thread_index()) / Across;
  const i64 share = block_index() % a.shares;
  const i64 filter = (block_index() / a.shares * Across + thread_index() % Across) * Lanes;
  const T* const dy = static_cast<const T*>(a.narrow) + filter * a.narrow_strides[1];
  const auto end =
      static_cast<Index>(filter < a.filters ? least((share + 1) * a.share_pixels, a.pixels) : 0);

  Array<Wide<T>, Lanes> sums{};
  SF_UNROLL_BY(4)
  for (auto pixel = static_cast<Index>(share * a.share_pixels + member); pixel < end;
       pixel += members) {
    Index image = pixel;
    const Index offset = Point<Index>::peeled(image, a, &ConvAxis::narrow).offset(a.narrow_strides);
    sums =
        AddLanes{}.merge(sums, widen(load_pack<Lanes>(dy + image * a.narrow_strides[0] + offset)));
  }
  int team_bits = 0;
  while (1 << team_bits < members) ++team_bits;
  sums = merge_team(AddLanes{}, sums, member, team_bits, Across);
  if (member != 0 || filter >= a.filters) return;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i)
    static_cast<Wide<T>*>(a.bias)[share * a.filters + filter + i] = sums[i];
}

}  // namespace sf
