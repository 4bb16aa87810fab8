// The average of each contiguous plane, and its gradient.
#include <algorithm>

#include "engines/cpu/pooling/families.hpp"
#include "engines/cpu/pooling/volume.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/pooling/planes.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t prefetch_bytes = 2048;

/// Short sums in the lanes, and their total in f64.
template <class T>
HWY_INLINE double sum_of(const T* plane, int64_t size) {
  const hn::ScalableTag<Wide<T>> d;
  constexpr int64_t width = lanes<Wide<T>>;
  double total = 0;
  for (int64_t at = 0; at < size;) {
    const int64_t end = std::min(at + 64 * width, size);
    auto even = hn::Zero(d);
    auto odd = hn::Zero(d);
    for (; at + 2 * width <= end; at += 2 * width) {
      even = hn::Add(even, load(d, plane + at));
      odd = hn::Add(odd, load(d, plane + at + width));
      prefetch(plane + at, prefetch_bytes / sizeof(T));
      prefetch(plane + at + width, prefetch_bytes / sizeof(T));
    }
    for (; at < end; at += width) {
      even = hn::Add(even, load(d, plane + at, std::min(end - at, width)));
      prefetch(plane + at, prefetch_bytes / sizeof(T));
    }
    total += hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
  }
  return total;
}

template <class T>
HWY_INLINE void fill(T* plane, int64_t size, Wide<T> value) {
  const hn::ScalableTag<Wide<T>> d;
  constexpr int64_t width = lanes<Wide<T>>;
  const auto values = hn::Set(d, value);
  if (size < width) return store(d, values, plane, size);
  for (int64_t at = 0; at < size; at += width) {
    store(d, values, plane + std::min(at, size - width));
    prefetch(plane + at, prefetch_bytes / sizeof(T));
  }
}

template <class T>
void average(const Pooling& pooling, const Volume& volume, const RunArguments& run,
             const Box& box) {
  const auto unpooled_port = pooling.is_backward() ? Pooling::dx : Pooling::x;
  const auto pooled_port = pooling.is_backward() ? Pooling::dy : Pooling::y;
  const int64_t size = pooling.window_taps();
  const auto divisor = static_cast<double>(pooling.divisor != 0 ? pooling.divisor : size);
  const hn::ScalableTag<Wide<T>> d;
  for (int64_t image = box[image_axis].begin; image < box[image_axis].end; ++image) {
    for (int64_t lane = box[lane_axis].begin; lane < box[lane_axis].end; ++lane) {
      T* plane = static_cast<T*>(run.ports[unpooled_port]) +
                 volume.views[unpooled_port].offset(image, lane);
      T* mean =
          static_cast<T*>(run.ports[pooled_port]) + volume.views[pooled_port].offset(image, lane);
      if (unpooled_port == Pooling::dx) {
        fill(plane, size, static_cast<Wide<T>>(static_cast<Wide<T>>(*mean) / divisor));
      } else {
        store(d, hn::Set(d, static_cast<Wide<T>>(sum_of(plane, size) / divisor)), mean, 1);
      }
    }
  }
}

}  // namespace

auto plane_average_kernel(DType type) -> decltype(&average<float>) {
#if HWY_HAVE_FLOAT64
  if (type == DType::f64) return average<double>;
#endif
  if (type == DType::f16) return average<Half>;
  if (type == DType::bf16) return average<BFloat>;
  return type == DType::f32 ? average<float> : nullptr;
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(plane_average_kernel);

Offer offer_plane_average(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  const auto is_whole = [](const WindowAxis& axis) { return axis.is_global(); };
  if (pooling.mode != PoolMode::average || !std::ranges::all_of(pooling.axes, is_whole)) {
    return refuse("it is not a global average");
  }
  if (pooling.axes.size() > volume_rank) return refuse("it has at most three spatial axes");
  const Volume volume{pooling};
  const View unpooled{pooling.unpooled()};
  if (!unpooled.flat || unpooled.pixel_step != 1 || volume.interleaved) {
    return refuse("planes are not contiguous");
  }
  const auto kernel = HWY_DYNAMIC_DISPATCH(plane_average_kernel)(pooling.type());
  if (kernel == nullptr) return refuse("this CPU has no f64 vectors");

  const Threads& threads = *problem.device.threads;
  const Tiling tiles{{{image_axis, volume.images}, {lane_axis, volume.lanes}},
                     task_elements(threads, volume.images * volume.lanes,
                                   static_cast<double>(pooling.window_taps()))};
  const auto run = [&pooling, &threads, volume, tiles, kernel](const RunArguments& arguments) {
    threads.for_each(tiles.count(),
                     [&](int64_t task) { kernel(pooling, volume, arguments, tiles[task]); });
  };
  return propose({.guarantees = widened_guarantees(pooling.type()),
                  .build = [run](std::span<const GpuKernel>) { return run; }});
}

}  // namespace sailfin::impl::cpu
#endif
