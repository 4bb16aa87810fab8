// Pools one window after another where it lies. A sweep moves whole rows and needs a vector of
// planes; this reads only the taps, and so suits few planes, large strides and short windows.
#include <cmath>

#include "engines/cpu/pooling/direct_shape.hpp"
#include "engines/cpu/pooling/families.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/pooling/direct.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using Place = DirectShape::Place;
using Window = DirectShape::Window;
using Steps = std::array<int64_t, volume_rank>;

/// Calls visit(the row's first tap, its slice in the window, its row).
template <class T, class Visit>
HWY_INLINE void for_each_row(T* first, const Window& window, const Steps& steps,
                             const Visit& visit) {
  if (window.taps[0] * window.taps[1] == 1) return visit(first, 0, 0);
  for (int64_t slice = 0; slice < window.taps[0]; ++slice) {
    for (int64_t row = 0; row < window.taps[1]; ++row)
      visit(first + slice * steps[0] + row * steps[1], slice, row);
  }
}

template <class T>
HWY_INLINE T rounded(double value) {
  if constexpr (std::is_class_v<T>) {
    return T::round(value);
  } else {
    return static_cast<T>(value);
  }
}

/// The first greatest tap or the last NaN, and what it adds to the window's index.
template <class T>
HWY_INLINE std::pair<T, int64_t> winner(const T* x, const Window& window, const Steps& steps,
                                        const Steps& index_steps) {
  const T* best = x;
  auto most = static_cast<Wide<T>>(*x);
  int64_t index = 0;
  for_each_row(x, window, steps, [&](const T* at, int64_t slice, int64_t row) {
    for (int64_t tap = 0; tap < window.taps[2]; ++tap, at += steps[2]) {
      const auto value = static_cast<Wide<T>>(*at);
      if (value <= most || (std::isnan(most) && !std::isnan(value))) continue;
      best = at;
      most = value;
      index = slice * index_steps[0] + row * index_steps[1] + tap * index_steps[2];
    }
  });
  return {*best, index};
}

/// Branches on the values would be mispredicted, so NaN is left to winner().
template <class T>
HWY_INLINE T greatest(const T* x, const Window& window, const Steps& steps) {
  auto most = static_cast<Wide<T>>(*x);
  bool has_nan = false;
  for_each_row(x, window, steps, [&](const T* at, int64_t /*slice*/, int64_t /*row*/) {
    for (int64_t tap = 0; tap < window.taps[2]; ++tap, at += steps[2]) {
      const auto value = static_cast<Wide<T>>(*at);
      most = std::max(most, value);
      has_nan |= std::isnan(value);
    }
  });
  return HWY_UNLIKELY(has_nan) ? winner(x, window, steps, {}).first : rounded<T>(most);
}

template <int Stride, class T>
struct Apart {
  hn::Vec<hn::ScalableTag<T>> each[Stride];
};

/// Deals 3 or 4 vectors' elements out in turn.
template <int Stride, class T>
HWY_INLINE Apart<Stride, T> load_apart(const T* from) {
  const hn::ScalableTag<T> d;
  Apart<Stride, T> to;
  if constexpr (Stride == 3) {
    hn::LoadInterleaved3(d, from, to.each[0], to.each[1], to.each[2]);
  } else {
    hn::LoadInterleaved4(d, from, to.each[0], to.each[1], to.each[2], to.each[3]);
  }
  return to;
}

/// Of a vector of windows that are `step` apart. Stride is that too, or else 0.
template <int Stride, class T>
HWY_INLINE void store_greatest(const T* x, int64_t step, const Window& window, const Steps& steps,
                               T* y) {
  const hn::ScalableTag<Wide<T>> d;
  constexpr int64_t width = lanes<Wide<T>>;
  const auto take = [&](const T* at) HWY_ATTR {
#if HWY_TARGET != HWY_SCALAR
    // The second load ends with the last tap.
    if constexpr (Stride == 2) {
      const auto low = load(d, at);
      const auto high = load(d, at + width - 1);
      return hn::ConcatUpperLower(d, hn::ConcatOdd(d, high, high), hn::ConcatEven(d, low, low));
    }
#endif
    if constexpr (Stride > 2) return load_apart<Stride>(at).each[0];
    if constexpr (Stride == 0) {
      T apart[width];
#pragma GCC unroll 16
      for (int64_t i = 0; i < width; ++i) apart[i] = at[i * step];
      return load(d, apart);
    }
    return load(d, at);
  };
  auto most = take(x);
  auto nans = hn::IsNaN(most);
  const auto meet = [&](auto value) HWY_ATTR {
    most = raised(most, value);
    nans = hn::Or(nans, hn::IsNaN(value));
  };
  for_each_row(x, window, steps, [&](const T* at, int64_t /*slice*/, int64_t /*row*/) HWY_ATTR {
    if constexpr (Stride > 2) {
      // A stride's taps come at once, and the last ones end with the window.
      for (int64_t tap = 0; tap < window.taps[2]; tap += Stride) {
        const auto taps = load_apart<Stride>(at + std::min(tap, window.taps[2] - Stride));
#pragma GCC unroll 4
        for (const auto value : taps.each) meet(value);
      }
    } else {
      for (int64_t tap = 0; tap < window.taps[2]; ++tap, at += steps[2]) meet(take(at));
    }
  });
  if (HWY_LIKELY(hn::AllFalse(d, nans))) return store(d, most, y);
  for (int64_t i = 0; i < width; ++i) y[i] = winner(x + i * step, window, steps, {}).first;
}

/// The last vector overlaps the one before it.
template <int Stride, class T>
HWY_INLINE void store_all_greatest(const T* x, int64_t step, const Window& window,
                                   const Steps& steps, T* y) {
  constexpr int64_t width = lanes<Wide<T>>;
  for (int64_t next = 0; next < window.count; next += width) {
    const int64_t first = std::min(next, window.count - width);
    store_greatest<Stride>(x + first * step, step, window, steps, y + first);
  }
}

/// Of a run that fills a vector, with the best loads for its stride.
template <class T>
HWY_INLINE void store_run(const DirectShape& shape, const T* x, const Window& window,
                          const Steps& steps, T* y) {
  const int64_t step = shape.window_step.unpooled;
  if (step == 1) return store_all_greatest<1>(x, step, window, steps, y);
  if (step == 2 && shape.volume.views[Pooling::x].pixel_step == 1)
    return store_all_greatest<2>(x, step, window, steps, y);
  if constexpr (!std::is_class_v<T>) {
    // A window by itself may lack some taps.
    if (shape.deals_taps && window.count > 1) {
      return step == 3 ? store_all_greatest<3>(x, step, window, steps, y)
                       : store_all_greatest<4>(x, step, window, steps, y);
    }
  }
  store_all_greatest<0>(x, step, window, steps, y);
}

template <class T>
HWY_INLINE double sum_of(const T* x, const Window& window, const Steps& steps) {
  double total = 0;
  for_each_row(x, window, steps, [&](const T* at, int64_t /*slice*/, int64_t /*row*/) {
    double even = 0;
    double odd = 0;
    int64_t left = window.taps[2];
    for (; left >= 2; left -= 2, at += 2 * steps[2]) {
      even += static_cast<Wide<T>>(at[0]);
      odd += static_cast<Wide<T>>(at[steps[2]]);
    }
    if (left > 0) even += static_cast<Wide<T>>(*at);
    total += even + odd;
  });
  return total;
}

/// Calls visit(window, its place) for each window of each run.
template <class Visit>
HWY_INLINE void for_each_window(const DirectShape& shape, std::span<const Window> runs,
                                const Visit& visit) {
  const Place step = shape.window_step;
  for (const Window& run : runs) {
    const Window window = run;
    Place place = window.place;
    for (int64_t i = 0; i < window.count; ++i, place += step) visit(window, place);
  }
}

template <class Visit>
HWY_INLINE void with_indices(const DirectShape& shape, const RunArguments& run, int64_t offset,
                             const Visit& visit) {
  void* const indices = run.ports[Pooling::indices];
  const DType type = shape.volume.views[Pooling::indices].type;
  if (type == DType::u8) return visit(static_cast<std::uint8_t*>(indices) + offset);
  if (type == DType::i32) return visit(static_cast<std::int32_t*>(indices) + offset);
  visit(static_cast<int64_t*>(indices) + offset);
}

template <class T>
T* plane_of(const DirectShape& shape, const RunArguments& run, Pooling::Port port, int64_t image,
            int64_t lane) {
  return static_cast<T*>(run.ports[port]) + shape.volume.views[port].offset(image, lane);
}

template <class T>
HWY_INLINE void pool_plane(const DirectShape& shape, const RunArguments& run,
                           std::span<const Window> windows, int64_t image, int64_t lane) {
  const Volume& volume = shape.volume;
  const Steps steps = shape.tap_steps;
  T* const x = plane_of<T>(shape, run, shape.unpooled, image, lane);
  T* const y = plane_of<T>(shape, run, shape.pooled, image, lane);
  if (shape.unpooled == Pooling::dx) {
    if constexpr (!std::is_class_v<T>) {
      for_each_window(shape, windows, [&](const Window& window, const Place& place) {
        const T share = y[place.pooled] / static_cast<T>(window.divisor);
        for_each_row(x + place.unpooled, window, steps, [&](T* at, int64_t, int64_t) {
          for (int64_t tap = 0; tap < window.taps[2]; ++tap) at[tap * steps[2]] += share;
        });
      });
    }
  } else if (shape.pooling->mode == PoolMode::average) {
    for_each_window(shape, windows, [&](const Window& window, const Place& place) {
      y[place.pooled] = rounded<T>(sum_of(x + place.unpooled, window, steps) / window.divisor);
    });
  } else if (shape.pooling->has(Pooling::indices)) {
    const int64_t plane = (image * volume.lanes + lane) * volume.plane_index_step;
    const int64_t first = volume.views[Pooling::indices].offset(image, lane);
    for_each_window(shape, windows, [&](const Window& window, const Place& place) {
      const auto won = winner(x + place.unpooled, window, steps, shape.index_steps);
      y[place.pooled] = won.first;
      with_indices(shape, run, first + place.indices, [&]<class Index>(Index* to) {
        *to = static_cast<Index>(plane + place.index + won.second);
      });
    });
  } else {
    for (const Window& window : windows) {
      if (!shape.has_vectors_along_rows || window.count < lanes<Wide<T>>) {
        for_each_window(shape, {&window, 1}, [&](const Window& each, const Place& place) {
          y[place.pooled] = greatest(x + place.unpooled, each, steps);
        });
      } else {
        store_run(shape, x + window.place.unpooled, window, steps, y + window.place.pooled);
      }
    }
  }
}

template <class T>
HWY_FLATTEN void pool_planes(const DirectShape& shape, const RunArguments& run,
                             std::span<const Window> windows, int64_t image, Range planes) {
  for (int64_t lane = planes.begin; lane < planes.end; ++lane)
    pool_plane<T>(shape, run, windows, image, lane);
}

/// A vector of adjacent channels, or the first `count` lanes of one.
template <class T>
struct Channels {
  using W = Wide<T>;
  static constexpr hn::ScalableTag<W> d{};

  template <class Element, class... Count>
  static HWY_INLINE void put(hn::Vec<hn::ScalableTag<W>> values, Element* to, int64_t step,
                             Count... count) {
    if (step == 1) return store(d, values, to, count...);
    Element apart[lanes<W>];
    store(d, values, apart);
    for (int64_t i = 0; i < std::min({lanes<W>, count...}); ++i) to[i * step] = apart[i];
  }

  template <class... Count>
  static HWY_INLINE auto average(const T* x, const Window& window, const Steps& steps,
                                 Count... count) {
    auto total = hn::Zero(d);
    for_each_row(x, window, steps, [&](const T* at, int64_t, int64_t) HWY_ATTR {
      auto sum = load(d, at, count...);
      for (int64_t tap = 1; tap < window.taps[2]; ++tap)
        sum = sum + load(d, at + tap * steps[2], count...);
      total = total + sum;
    });
    return total / hn::Set(d, static_cast<W>(window.divisor));
  }

  template <class... Count>
  static HWY_INLINE void spread(const T* dy, T* dx, const Window& window, const Steps& steps,
                                Count... count) {
    const auto share = load(d, dy, count...) / hn::Set(d, static_cast<W>(window.divisor));
    for_each_row(dx, window, steps, [&](T* at, int64_t, int64_t) HWY_ATTR {
      for (int64_t tap = 0; tap < window.taps[2]; ++tap, at += steps[2])
        store(d, load(d, at, count...) + share, at, count...);
    });
  }

  /// Sets the greatest taps, and their indices.
  template <class Vector, class... Count>
  static HWY_INLINE void find_winners(const T* x, const Window& window, const DirectShape& shape,
                                      int64_t first_index, Vector& most, Vector& indices,
                                      Count... count) {
    const Steps& by = shape.index_steps;
    const int64_t step = shape.tap_steps[2];
    const auto index_step = hn::Set(d, static_cast<W>(by[2]));
    most = load(d, x, count...);
    indices = hn::Set(d, static_cast<W>(first_index));
    for_each_row(x, window, shape.tap_steps, [&](const T* at, int64_t slice, int64_t row) HWY_ATTR {
      auto index = hn::Set(d, static_cast<W>(first_index + slice * by[0] + row * by[1]));
      for (int64_t tap = 0; tap < window.taps[2]; ++tap, at += step, index = index + index_step) {
        const auto value = load(d, at, count...);
        const auto wins = hn::Or(value > most, hn::IsNaN(value));
        most = hn::IfThenElse(wins, value, most);
        indices = hn::IfThenElse(wins, index, indices);
      }
    });
  }
};

template <class T>
HWY_FLATTEN void pool_channels(const DirectShape& shape, const RunArguments& run,
                               std::span<const Window> windows, int64_t image, Range channels) {
  using C = Channels<T>;
  constexpr int64_t width = lanes<Wide<T>>;
  const Steps steps = shape.tap_steps;
  T* const x = plane_of<T>(shape, run, shape.unpooled, image, 0);
  T* const y = plane_of<T>(shape, run, shape.pooled, image, 0);
  const int64_t y_step = shape.volume.views[shape.pooled].lane_step;
  const auto for_each_vector = [&](const auto& visit) HWY_ATTR {
    for_each_window(shape, windows, [&](const Window& window, const Place& place) HWY_ATTR {
      int64_t lane = channels.begin;
      for (; lane + width <= channels.end; lane += width) visit(window, place, lane);
      if (lane < channels.end) visit(window, place, lane, channels.end - lane);
    });
  };
  if (shape.unpooled == Pooling::dx) {
    if constexpr (!std::is_class_v<T>) {
      for_each_vector(
          [&](const Window& window, const Place& at, int64_t lane, auto... count) HWY_ATTR {
            C::spread(y + at.pooled + lane, x + at.unpooled + lane, window, steps, count...);
          });
    }
  } else if (shape.pooling->mode == PoolMode::average) {
    for_each_vector([&](const Window& window, const Place& at, int64_t lane, auto... count)
                        HWY_ATTR {
                          C::put(C::average(x + at.unpooled + lane, window, steps, count...),
                                 y + at.pooled + lane * y_step, y_step, count...);
                        });
  } else {
    const bool has_indices = shape.pooling->has(Pooling::indices);
    const View& view = shape.volume.views[Pooling::indices];
    for_each_vector(
        [&](const Window& window, const Place& at, int64_t lane, auto... count) HWY_ATTR {
          auto most = hn::Zero(C::d);
          auto indices = most;
          C::find_winners(x + at.unpooled + lane, window, shape, at.index, most, indices, count...);
          C::put(most, y + at.pooled + lane * y_step, y_step, count...);
          if (!has_indices) return;
          with_indices(shape, run, view.offset(image, lane) + at.indices,
                       [&](auto* to) HWY_ATTR { C::put(indices, to, view.lane_step, count...); });
        });
  }
}

template <class T>
constexpr DirectShape::Kernels kernels{pool_planes<T>, pool_channels<T>, lanes<Wide<T>>};

}  // namespace

const DirectShape::Kernels* direct_kernels(DType type) {
#if HWY_HAVE_FLOAT64
  if (type == DType::f64) return &kernels<double>;
#endif
  if (type == DType::f16) return &kernels<Half>;
  if (type == DType::bf16) return &kernels<BFloat>;
  return type == DType::f32 ? &kernels<float> : nullptr;
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(direct_kernels);

Offer offer_direct(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (const std::string_view why = DirectShape::objection(pooling); !why.empty())
    return refuse(why);
  const auto* const kernels = HWY_DYNAMIC_DISPATCH(direct_kernels)(pooling.type());
  if (kernels == nullptr) return refuse("this CPU has no vectors of that type");
  const DirectShape shape{pooling, *kernels};
  if (!problem.allowed.kernel_prefix.ends_with("direct") && !shape.beats_a_sweep())
    return refuse("a sweep is modelled to be as fast");
  const Threads& threads = *problem.device.threads;
  const auto run = [shape, &threads, tiles = shape.tile(threads)](const RunArguments& arguments) {
    threads.for_each(tiles.count(), [&](int64_t task) { shape.run(arguments, tiles[task]); });
  };
  return propose({.guarantees = widened_guarantees(pooling.type()),
                  .build = [run](std::span<const GpuKernel>) { return run; }});
}

}  // namespace sailfin::impl::cpu
#endif
