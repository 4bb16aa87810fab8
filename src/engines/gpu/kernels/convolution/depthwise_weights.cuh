// How a depthwise kernel's weights reach its registers, and how wgrad's sums leave them.
#pragma once

#include "convolution/depthwise_workers.cuh"
#include "convolution/repair.cuh"

namespace sf {

template <class S>
SF_DEVICE int tap_offset(const DepthwiseArguments& a, int tap) {
  return tap / S::window_columns * a.weight_steps[1] + tap % S::window_columns * a.weight_steps[2];
}

template <class S>
SF_DEVICE typename S::T load_bias(const DepthwiseArguments& a, int channel) {
  return load_pack<1>(static_cast<const typename S::T*>(a.bias) + channel * a.bias_step,
                      a.bias != nullptr)[0];
}

/// Those of a thread's channels.
template <class S>
struct Filters {
  typename S::Weights weights;
  typename S::Sums bias;
};

/// Neighbouring threads mostly have the same channel, and so each reads its own.
template <class S>
class PlaneFilters {
 public:
  SF_DEVICE PlaneFilters(const DepthwiseArguments& a, const Worker<S>& worker) {
    const auto* const from =
        static_cast<const typename S::T*>(a.weights) + worker.channel * a.weight_steps[0];
    SF_UNROLL
    for (int tap = 0; tap < S::taps; ++tap)
      filters_.weights[tap][0] = widen(read_only(from + tap_offset<S>(a, tap)));
    filters_.bias[0] = widen(load_bias<S>(a, worker.channel));
  }

  SF_DEVICE const Filters<S>& finish() const { return filters_; }

 private:
  Filters<S> filters_;
};

/// Each lane's channels lie in other cache lines, and a warp's load takes a cycle for each line.
/// So a block loads its weights once, in their own order, and passes them through shared memory.
template <class S>
class PixelFilters {
  using T = typename S::T;
  static constexpr int block_channels = depthwise_block_packs * S::lanes;
  static constexpr int channels_at_once = least(depthwise_threads / S::taps, block_channels);
  static constexpr int loads = (block_channels + channels_at_once - 1) / channels_at_once;
  /// In packs. Being odd, it puts neighbouring taps in other banks.
  static constexpr int pitch = depthwise_block_packs + 1;

 public:
  /// Spare threads and loads repeat the last channel.
  SF_DEVICE PixelFilters(const DepthwiseArguments& a, const Worker<S>& worker)
      : pack_{worker.pack},
        bias_{load_bias<S>(a, worker.first_channel +
                                  least(static_cast<int>(thread_index()), worker.channels - 1))} {
    const int first = worker.first_channel * a.weight_steps[0] + tap_offset<S>(a, tap());
    SF_UNROLL
    for (int i = 0; i < loads; ++i) {
      const int offset = first + least(channel(i), worker.channels - 1) * a.weight_steps[0];
      loaded_[i] = read_only(static_cast<const T*>(a.weights) + offset);
    }
  }

  /// The whole block must call it, once.
  SF_DEVICE Filters<S> finish() const {
    auto* const staged = reinterpret_cast<float*>(shared_memory());
    SF_UNROLL
    for (int i = 0; i < loads; ++i) {
      if (channel(0) < channels_at_once && (i + 1 < loads || channel(i) < block_channels))
        staged[tap() * pitch * S::lanes + channel(i)] = widen(loaded_[i]);
    }
    if (thread_index() < block_channels)
      staged[S::taps * pitch * S::lanes + thread_index()] = widen(bias_);
    barrier();
    Filters<S> filters;
    const auto* const packs = reinterpret_cast<const Pack<float, S::lanes>*>(staged) + pack_;
    SF_UNROLL
    for (int i = 0; i < S::taps; ++i) filters.weights[i] = widen(packs[i * pitch]);
    filters.bias = widen(packs[S::taps * pitch]);
    return filters;
  }

 private:
  static SF_DEVICE int tap() { return static_cast<int>(thread_index() % S::taps); }
  static SF_DEVICE int channel(int load) {
    return static_cast<int>(thread_index() / S::taps) + load * channels_at_once;
  }

  int pack_;
  T bias_;
  Array<T, loads> loaded_;
};

template <class S>
using LoadingFilters = Choose<S::planar, PlaneFilters<S>, PixelFilters<S>>;

template <class S>
SF_DEVICE void store_plane_sums(const DepthwiseArguments& a, const Worker<S>& worker,
                                const typename S::Weights& sums) {
  const int team = worker.number >> a.team_bits;
  const bool stores = worker.exists && team << a.team_bits == worker.number;
  float* to = static_cast<float*>(a.weights) + team * a.packs.value * S::taps + worker.channel;
  SF_UNROLL
  for (int tap = 0; tap < S::taps; ++tap, to += a.packs.value) {
    const float total = merge_lanes(AddLanes{}, sums[tap], a.team_bits)[0];
    if (stores) *to = total;
  }
}

template <class S, class Result>
SF_DEVICE void store_weights(const DepthwiseArguments& a, int channel, int tap,
                             const typename S::Sums& sums) {
  SF_UNROLL
  for (int i = 0; i < S::lanes; ++i) {
    Result* const to = static_cast<Result*>(a.weights) +
                       ((channel + i) * a.weight_steps[0] + tap_offset<S>(a, tap));
    store_pack(to, narrow<Result, 1>({a.formula.accumulate ? sums[i] + widen(*to) : sums[i]}));
  }
}

/// One tap's sums of a pack, over the block's workers in their order.
template <class S>
SF_DEVICE typename S::Sums add_workers(const DepthwiseArguments& a, int tap, int pack,
                                       bool wanted) {
  constexpr int batch = 8;
  const auto* const sums = reinterpret_cast<const Pack<float, S::lanes>*>(shared_memory());
  const auto step = static_cast<int>(a.block_packs.value);
  const int workers = wanted ? a.block_workers : 0;
  typename S::Sums total{};
  SF_UNROLL_BY(1)
  for (int first = 0; first < workers; first += batch) {
    Array<Pack<float, S::lanes>, batch> parts;
    SF_UNROLL
    for (int i = 0; i < batch; ++i)
      parts[i] = sums[tap * depthwise_sum_threads + pack + least(first + i, workers - 1) * step];
    SF_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (first + i < workers) total = AddLanes{}.merge(total, widen(parts[i]));
    }
  }
  return total;
}

/// Workers take turns at the taps. The whole block must call it.
template <class S>
SF_DEVICE void store_pixel_sums(const DepthwiseArguments& a, const Worker<S>& worker,
                                const typename S::Weights& sums) {
  static_assert(S::lanes <= 2);
  constexpr int turn_taps = least(S::taps, depthwise_sum_taps);
  auto* const shared = reinterpret_cast<float*>(shared_memory()) + thread_index() * S::lanes;
  const int channel = worker.first_channel + worker.pack * S::lanes;
  const bool has_pack = worker.pack * S::lanes < worker.channels && worker.member < a.block_workers;
  WeightRepair<typename S::T> repair{a.formula};
  SF_UNROLL_BY(1)
  for (int first_tap = 0; first_tap < S::taps; first_tap += turn_taps) {
    if (first_tap > 0) barrier();
    SF_UNROLL
    for (int tap = 0; tap < S::taps; ++tap) {
      if (tap - tap % turn_taps == first_tap)
        store_pack(shared + tap % turn_taps * depthwise_sum_threads * S::lanes,
                   narrow<float, S::lanes>(sums[tap]));
    }
    barrier();
    const int end = least(first_tap + turn_taps, S::taps);
    SF_UNROLL_BY(1)
    for (int first = first_tap; first < end; first += a.block_workers) {
      const int tap = first + worker.member;
      const bool exists = has_pack && tap < end;
      auto total = add_workers<S>(a, tap - first_tap, worker.pack, exists);
      if (!a.stores_dw) {
        const i64 line = i64{worker.split} * S::taps + tap;
        if (exists)
          store_pack(static_cast<float*>(a.weights) + (line * a.packs.value * S::lanes + channel),
                     narrow<float, S::lanes>(total));
        continue;
      }
      if (a.meets_fillers && ballot(is_nan(total[0] + total[S::lanes - 1])) != 0) {
        // The lanes change places, since registers cannot be indexed.
        SF_UNROLL_BY(1)
        for (int i = 0; i < S::lanes; ++i) {
          const float repaired = repair(total[0], exists, channel + i, 0, tap);
          total[0] = total[S::lanes - 1];
          total[S::lanes - 1] = repaired;
        }
      }
      if (!exists) continue;
      if (a.has_wide_dw)
        store_weights<S, float>(a, channel, tap, total);
      else
        store_weights<S, typename S::T>(a, channel, tap, total);
    }
  }
}

}  // namespace sf
