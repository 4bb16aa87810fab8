// The host's picture of a walker: what one thread does, and which template does it.
#pragma once

#include <string>

#include "engines/gpu/pooling/task.hpp"

namespace sailfin::impl::gpu {

/// Work along one axis comes in steps. An item is one step, or on the first axis a strip of them.
struct AxisSteps {
  int64_t count = 1;
  int64_t results_each = 1;
  int64_t first_result = 0;
  /// n steps from step i read at most ceil(n * sources_per / per_steps) + halo sources, starting at
  /// i * sources_per / per_steps + first_source.
  int64_t sources_per = 1;
  int64_t per_steps = 1;
  int64_t halo = 0;
  int64_t first_source = 0;

  [[nodiscard]] int64_t sources(int64_t steps) const {
    return ceil_div(steps * sources_per, per_steps) + halo;
  }
  /// Steps' worth of sources that a strip or tile reads twice.
  [[nodiscard]] double halo_steps() const {
    return static_cast<double>(std::max<int64_t>(halo, 0) * per_steps) /
           static_cast<double>(sources_per);
  }
};

struct Walker {
  std::string_view refusal{};
  std::string type{};
  int64_t lanes = 1;
  int64_t state_bytes = 0;  ///< Of a scan forward, for all lanes.
  InlineVector<AxisSteps, max_spatial_axes> axes{};
  /// Steps in a strip that pay for an item's set-up, and the most that it can take.
  int64_t wanted_strip = 1;
  int64_t longest_strip = 1;
  int64_t strip_multiple = 1;  ///< Steps are taken this many at a time.
  int64_t step_cost = 1;       ///< Roughly, in instructions.
  /// The instructions for a whole plane: those that a pack's lanes share, and each lane's own.
  double shared_work = 0;
  double lane_work = 0;
  /// Its registers leave room for only one in so many of a multiprocessor's threads.
  int64_t crowding = 1;
  /// If they leave room for very few: how many threads. Otherwise 0.
  int64_t few_threads = 0;
  bool slides = false;

  /// For one plane, with so many lanes to a pack and steps to a strip.
  [[nodiscard]] double work(double pack, double strip) const {
    const double repeated = slides ? 0.6 * axes[0].halo_steps() / strip : 0;
    return (lane_work + shared_work / pack) * (1 + repeated);
  }
};

struct WalkerLimits {
  int64_t lanes;  ///< The most that the tensors allow.
  bool wide_indices;
  bool is_staged;
};

/// For small windows with no dilation. It takes two or three axes, so may add one to the task.
Walker sliding_walker(PoolTask& task, WalkerLimits limits);

/// For any windows.
Walker scanning_walker(PoolTask& task, WalkerLimits limits);

using MakeWalker = Walker (*)(PoolTask&, WalkerLimits);

}  // namespace sailfin::impl::gpu
