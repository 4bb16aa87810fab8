// Fractional max pooling. A thread takes a short strip along the first spatial axis, so that it
// places its windows along the other axes only once. Backward gathers.
#include "fractional_pooling/arguments.hpp"
#include "pack.cuh"

namespace sf {

/// One plane's windows along one axis: the same arithmetic as the host's WindowStarts.
template <class Placement, class Index>
class Windows {
 public:
  using Real = Wide<Placement>;

  Windows() = default;
  template <class Sample>
  SF_DEVICE Windows(const FractionalAxis& axis, Sample sample)
      : spacing_{static_cast<Real>(axis.spacing)},
        inverse_spacing_{axis.inverse_spacing},
        sample_{rounded(static_cast<Real>(bounded(sample, spacing_ <= 1024)))},
        last_output_{static_cast<Index>(axis.output) - 1},
        last_start_{static_cast<Index>(axis.input) - static_cast<Index>(axis.window)},
        origin_{static_cast<Index>(rounded(sample_ * spacing_))} {}

  SF_DEVICE Index start(Index o) const {
    const Real number = rounded(static_cast<Real>(least<Index>(o, last_output_ - 1)));
    const Real scaled = rounded(rounded(number + sample_) * spacing_);
    return o >= last_output_ ? last_start_
                             : least<Index>(static_cast<Index>(scaled) - origin_, last_start_);
  }

  /// The first output whose window starts at or after `position`; the output's extent if none does.
  SF_DEVICE Index first_from(Index position) const {
    if (position <= 0 || position > last_start_) return position <= 0 ? 0 : last_output_ + 1;
    const float guess =
        static_cast<float>(position + origin_) * inverse_spacing_ - static_cast<float>(sample_);
    Index o = most<Index>(least<Index>(static_cast<Index>(guess + 1), last_output_), 0);
    while (o > 0 && start(o - 1) >= position) --o;
    while (start(o) < position) ++o;
    return o;
  }

 private:
  /// As on the host.
  template <class Sample>
  static SF_DEVICE Sample bounded(Sample sample, bool loosely) {
    if (sample != sample) return 0;
    return most<Sample>(least<Sample>(sample, loosely ? 16 : 1), loosely ? -16 : 0);
  }

  static SF_DEVICE Real rounded(Real value) { return widen(narrow<Placement, 1>({value})[0]); }

  Real spacing_;
  float inverse_spacing_;
  Real sample_;
  Index last_output_;
  Index last_start_;
  Index origin_;
};

/// What one thread works on. `at[0]` counts strips.
template <class Sample, class Placement, class IndexType, int Axes>
struct FractionalItem {
  using Index = IndexType;
  static constexpr int axes = Axes;

  SF_DEVICE explicit FractionalItem(const FractionalArguments& a) {
    n = static_cast<Index>(block_index()) * fractional_threads + static_cast<Index>(thread_index());
    c = peel(n, a.inner_channels);
    SF_UNROLL
    for (int i = Axes - 1; i >= 0; --i) at[i] = peel(n, a.axes[i].items);
    c += peel(n, a.outer_channels);
  }

  SF_DEVICE Index plane_offset(const FractionalStrides& strides) const {
    return n * static_cast<Index>(strides.batch) + c * static_cast<Index>(strides.channel);
  }

  /// The offset of `point` in this plane, leaving out the first axis.
  SF_DEVICE Index column_offset(const FractionalStrides& strides,
                                const Array<Index, Axes>& point) const {
    Index offset = plane_offset(strides);
    SF_UNROLL
    for (int i = 1; i < Axes; ++i) offset += point[i] * static_cast<Index>(strides.axes[i]);
    return offset;
  }

  SF_DEVICE Index plane_index(const FractionalArguments& a) const {
    const auto channels = static_cast<Index>(a.inner_channels.value * a.outer_channels.value);
    return (n * channels + c) * static_cast<Index>(a.plane_index_step);
  }

  SF_DEVICE Array<Windows<Placement, Index>, Axes> windows(const FractionalArguments& a) const {
    const Sample* samples = static_cast<const Sample*>(a.samples) + plane_offset(a.sample_strides);
    Array<Windows<Placement, Index>, Axes> placed;
    SF_UNROLL
    for (int i = 0; i < Axes; ++i) {
      const auto step = static_cast<Index>(a.sample_strides.axes[0]);
      placed[i] = {a.axes[i], widen(read_only(samples + i * step))};
    }
    return placed;
  }

  Index n;
  Index c;
  Array<Index, Axes> at;
};

/// Steps `point` through a box in row-major order, over the axes from First on. False at its end.
template <int First, class Index, int Axes>
SF_DEVICE bool advance(Array<Index, Axes>& point, const Array<Index, Axes>& begin,
                       const Array<Index, Axes>& end) {
  bool carries = true;
  SF_UNROLL
  for (int i = Axes - 1; i >= First; --i) {
    if (!carries) continue;
    carries = ++point[i] == end[i];
    if (carries) point[i] = begin[i];
  }
  return !carries;
}

/// Saved is the indices' type, or void; Positions says that they count positions, not taps. Window
/// is one extent for each axis, or none if they are given at run time.
template <class T, class Item, class Saved, bool Positions, int... Window>
SF_KERNEL(fractional_threads)
void fractional_pool(const FractionalArguments a) {
  await_earlier_kernels();
  using Index = typename Item::Index;
  constexpr int axes = Item::axes;
  constexpr int strip = fractional_forward_strip;
  const Item item{a};
  if (item.n >= static_cast<Index>(a.batch)) return;
  const auto windows = item.windows(a);

  Array<Index, axes> corner{};
  Index corner_index = item.plane_index(a);
  SF_UNROLL
  for (int i = 1; i < axes; ++i) {
    corner[i] = windows[i].start(item.at[i]);
    if (Positions) corner_index += corner[i] * static_cast<Index>(a.axes[i].index_step);
  }
  const T* column =
      static_cast<const T*>(a.unpooled) + item.column_offset(a.unpooled_strides, corner);
  Array<Index, strip> rows;
  SF_UNROLL
  for (int r = 0; r < strip; ++r) rows[r] = windows[0].start(item.at[0] * strip + r);

  Array<Wide<T>, strip> best;
  Array<Index, strip> winner{};
  SF_UNROLL
  for (int r = 0; r < strip; ++r) best[r] = bit_cast<float>(0xFF800000U);
  Array<Index, axes> tap{};
  const auto visit = [&] {
    Index offset = 0;
    Index index = 0;
    SF_UNROLL
    for (int i = 0; i < axes; ++i) {
      offset += tap[i] * static_cast<Index>(a.unpooled_strides.axes[i]);
      index += tap[i] * static_cast<Index>(a.axes[i].index_step);
    }
    SF_UNROLL
    for (int r = 0; r < strip; ++r) {
      const T* from = column + (rows[r] * static_cast<Index>(a.unpooled_strides.axes[0]) + offset);
      const Wide<T> value = widen(load_pack<1>(from)[0]);
      const bool wins = value > best[r] || value != value;
      best[r] = wins ? value : best[r];
      winner[r] = wins ? index : winner[r];
    }
  };
  if constexpr (sizeof...(Window) > 0) {
    SF_UNROLL
    for (int t = 0; t < (Window * ... * 1); ++t) {
      visit();
      advance<0>(tap, {}, {{Window...}});
    }
  } else {
    Array<Index, axes> window;
    SF_UNROLL
    for (int i = 0; i < axes; ++i) window[i] = static_cast<Index>(a.axes[i].window);
    do {
      visit();
    } while (advance<0>(tap, {}, window));
  }

  const Index y_column = item.column_offset(a.pooled_strides, item.at);
  const Index saved_column = item.column_offset(a.index_strides, item.at);
  SF_UNROLL
  for (int r = 0; r < strip; ++r) {
    const Index o = item.at[0] * strip + r;
    if (o >= static_cast<Index>(a.axes[0].output)) break;
    static_cast<T*>(a.pooled)[y_column + o * static_cast<Index>(a.pooled_strides.axes[0])] =
        narrow<T, 1>({best[r]})[0];
    if constexpr (!same_type<Saved, void>) {
      const Index row_index = Positions ? rows[r] * static_cast<Index>(a.axes[0].index_step) : 0;
      static_cast<Saved*>(
          a.indices)[saved_column + o * static_cast<Index>(a.index_strides.axes[0])] =
          static_cast<Saved>(corner_index + row_index + winner[r]);
    }
  }
}

/// A thread reads the index of every window that reaches its strip of dx, in row-major order.
template <class T, class Item, class Saved, bool Positions>
SF_KERNEL(fractional_threads)
void fractional_pool_backward(const FractionalArguments a) {
  await_earlier_kernels();
  using Index = typename Item::Index;
  constexpr int axes = Item::axes;
  constexpr int strip = fractional_backward_strip;
  const Item item{a};
  if (item.n >= static_cast<Index>(a.batch)) return;
  const auto windows = item.windows(a);
  const Index top = item.at[0] * strip;

  Array<Index, axes> begin;
  Array<Index, axes> end;
  bool is_covered = true;
  SF_UNROLL
  for (int i = 0; i < axes; ++i) {
    const Index first = i == 0 ? top : item.at[i];
    begin[i] = windows[i].first_from(first - static_cast<Index>(a.axes[i].window) + 1);
    end[i] = windows[i].first_from(first + (i == 0 ? strip : 1));
    is_covered &= begin[i] < end[i];
  }

  const auto row_step = static_cast<Index>(a.axes[0].index_step);
  const auto window_steps = static_cast<u64>(static_cast<Index>(a.axes[0].window) * row_step);
  Array<Wide<T>, strip> sums{};
  for (Array<Index, axes> o = begin; is_covered; is_covered = advance<1>(o, begin, end)) {
    // The index that names this column in a window's first row, but for that row's own part.
    Index column_index = item.plane_index(a);
    SF_UNROLL
    for (int i = 1; i < axes; ++i) {
      column_index += (item.at[i] - (Positions ? 0 : windows[i].start(o[i]))) *
                      static_cast<Index>(a.axes[i].index_step);
    }
    const T* dy = static_cast<const T*>(a.pooled) + item.column_offset(a.pooled_strides, o);
    const Saved* saved =
        static_cast<const Saved*>(a.indices) + item.column_offset(a.index_strides, o);
    SF_UNROLL_BY(4)
    for (Index row = begin[0]; row < end[0]; ++row) {
      const auto index = read_only(saved + row * static_cast<Index>(a.index_strides.axes[0]));
      const Wide<T> upstream =
          widen(load_pack<1>(dy + row * static_cast<Index>(a.pooled_strides.axes[0]))[0]);
      const Index start = windows[0].start(row);
      const u64 in_window = static_cast<u64>(index) -
                            static_cast<u64>(column_index + (Positions ? start * row_step : 0));
      const Index in_strip =
          in_window < window_steps ? static_cast<Index>(in_window) + (start - top) * row_step : -1;
      SF_UNROLL
      for (int r = 0; r < strip; ++r) {
        if (in_strip == r * row_step) sums[r] += upstream;
      }
    }
  }

  T* dx = static_cast<T*>(a.unpooled) + item.column_offset(a.unpooled_strides, item.at);
  SF_UNROLL
  for (int r = 0; r < strip; ++r) {
    if (top + r >= static_cast<Index>(a.axes[0].input)) break;
    dx[(top + r) * static_cast<Index>(a.unpooled_strides.axes[0])] = narrow<T, 1>({sums[r]})[0];
  }
}

}  // namespace sf
