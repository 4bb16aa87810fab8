// Tiles and launches for kernels/pooling/staged.cu.
#include <algorithm>
#include <cmath>

#include "engines/gpu/knob.hpp"
#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/walkers.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t chunk_bytes = 16;

/// Part of a pooling task that fits in shared memory.
class Tile {
 public:
  Tile(const PoolTask& task, const Walker& walker)
      : task_{task}, walker_{walker}, planes_{walker.lanes} {
    for (const AxisSteps& axis : walker.axes) steps_.push_back(axis.count);
  }

  /// Cuts the planes until the tile fits, or takes as many whole ones as do.
  void fit(int64_t budget, const GpuInfo& gpu) {
    // First only as far as halos stay cheap and runs long; then as far as need be.
    for (const bool thrifty : {true, false}) {
      for (std::size_t axis = 0; axis < rank() && bytes() > budget; ++axis) {
        cut(axis, thrifty ? thrifty_steps(axis) : 1, budget);
      }
      if (bytes() <= 2 * budget) break;
    }
    if (run_index() > 0) return;
    const int64_t groups = ceil_div(task_.planes(), walker_.lanes);
    const int64_t to_fill_device = ceil_div(groups, int64_t{4} * gpu.multiprocessors);
    planes_ *= std::clamp<int64_t>(budget / bytes(), 1, to_fill_device);
  }

  /// Divides the tile into about `threads` items.
  void choose_strip(int64_t threads) {
    int64_t columns = planes_ / walker_.lanes;
    for (std::size_t axis = 1; axis < rank(); ++axis) columns *= steps_[axis];
    const int64_t strips = std::max(std::clamp<int64_t>(threads / columns, 1, steps_[0]),
                                    ceil_div(steps_[0], walker_.longest_strip));
    if (tiles(0) == 1) {
      strip_ = ceil_div(steps_[0], strips);
    } else {
      strip_ = steps_[0] / strips;
      steps_[0] = steps_[0] / strip_ * strip_;
    }
    items_ = columns * ceil_div(steps_[0], strip_);
  }

  [[nodiscard]] int64_t items() const { return items_; }
  [[nodiscard]] int64_t bytes() const { return lay_out(nullptr, 0); }

  [[nodiscard]] int64_t count() const {
    int64_t total = ceil_div(task_.planes(), planes_);
    for (std::size_t axis = 0; axis < rank(); ++axis) total *= tiles(axis);
    return total;
  }

  [[nodiscard]] sf::PoolStagedArguments arguments(int64_t warps) const {
    sf::PoolStagedArguments arguments{};
    arguments.geometry = task_.geometry(strip_);
    lay_out(&arguments, warps);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const AxisSteps& along = walker_.axes[axis];
      const int64_t strip = axis == 0 ? strip_ : 1;
      // An axis that is not cut is copied whole, so that it joins the runs outside it.
      const auto if_cut = [&](int64_t value) {
        return static_cast<int>(tiles(axis) > 1 ? value : 0);
      };
      arguments.axes[axis] = {.tiles = divider(tiles(axis)),
                              .tile_items = divider(ceil_div(steps_[axis], strip)),
                              .source_per = divider(along.per_steps),
                              .items = static_cast<int>(ceil_div(along.count, strip)),
                              .source_step = if_cut(steps_[axis] * along.sources_per),
                              .first_source = if_cut(along.first_source),
                              .result_step = if_cut(steps_[axis] * along.results_each),
                              .first_result = if_cut(along.first_result)};
    }
    arguments.planes = static_cast<int>(task_.planes());
    arguments.tile_planes = static_cast<int>(planes_);
    arguments.tile_items = static_cast<int>(items_);
    arguments.run_index = static_cast<int>(run_index());
    return arguments;
  }

 private:
  [[nodiscard]] std::size_t rank() const { return steps_.size(); }
  [[nodiscard]] int64_t tiles(std::size_t axis) const {
    return ceil_div(walker_.axes[axis].count, steps_[axis]);
  }

  /// One more than the innermost axis that is cut, or 0.
  [[nodiscard]] std::size_t run_index() const {
    std::size_t index = rank();
    while (index > 0 && steps_[index - 1] >= walker_.axes[index - 1].count) --index;
    return index;
  }

  [[nodiscard]] int64_t thrifty_steps(std::size_t axis) const {
    const AxisSteps& along = walker_.axes[axis];
    const auto to_hide_halo = static_cast<int64_t>(std::ceil(3 * along.halo_steps()));
    const int64_t for_long_runs = axis == rank() - 1 ? ceil_div(64, along.results_each) : 1;
    return std::min(along.count, std::max(to_hide_halo, for_long_runs));
  }

  /// To the most steps that fit, but at least `fewest`; then evens the tiles out.
  void cut(std::size_t axis, int64_t fewest, int64_t budget) {
    int64_t fits = std::min(fewest, steps_[axis]);
    // Each step writes at least a byte, which bounds the search.
    for (int64_t too_many = std::min(steps_[axis], budget); too_many - fits > 1;) {
      steps_[axis] = (fits + too_many) / 2;
      (bytes() <= budget ? fits : too_many) = steps_[axis];
    }
    steps_[axis] = fits;
    steps_[axis] = ceil_div(walker_.axes[axis].count, tiles(axis));
  }

  /// How much of a slot's tensor the tile spans along index i: the plane, or an axis.
  [[nodiscard]] int64_t span(std::size_t slot, std::size_t i, int64_t whole) const {
    if (i == 0) return planes_;
    const AxisSteps& along = walker_.axes[i - 1];
    const int64_t steps = steps_[i - 1];
    if (steps >= along.count) return whole;
    const bool is_source = slot == sf::source_slot || (slot == sf::side_slot && task_.is_backward);
    return is_source ? along.sources(steps) : steps * along.results_each;
  }

  /// Places each slot in shared memory, and returns the total. Fills in `arguments` if given.
  int64_t lay_out(sf::PoolStagedArguments* arguments, int64_t warps) const {
    const std::size_t inside = run_index();
    int64_t total = sf::pool_signal_bytes;
    int64_t earlier_runs = 0;
    for (std::size_t slot = 0; slot < task_.slots.size(); ++slot) {
      const auto& entry = task_.slots.at(slot);
      if (!entry) continue;
      sf::StagedSlot* staged = arguments != nullptr ? &arguments->slots[slot] : nullptr;
      int64_t global_step = size_of(entry->tensor.type);
      int64_t held = global_step;
      int64_t runs = 1;
      for (std::size_t i = rank() + 1; i-- > 0;) {
        const int64_t whole = i == 0 ? task_.planes() : entry->tensor.extents[1 + i];
        const int64_t spanned = span(slot, i, whole);
        const int64_t count = i == 0 ? spanned : std::min(spanned, whole);
        // Runs lie a chunk apart, so that rounding a load outwards never touches the next one.
        if (i < inside) held += chunk_bytes + ((global_step - held) & (chunk_bytes - 1));
        if (staged != nullptr) {
          staged->global_steps[i] = global_step;
          staged->shared_steps[i] = static_cast<int>(held);
          staged->extents[i] = static_cast<int>(whole);
          staged->counts[i] = static_cast<int>(spanned);
          if (i < rank()) staged->run_counts[i] = divider(i < inside ? count : 1);
        }
        if (i < inside) runs *= count;
        held *= count;
        global_step *= whole;
      }
      if (staged != nullptr) {
        staged->bytes = global_step;
        staged->runs = static_cast<int>(runs);
        staged->first_warp = static_cast<int>(earlier_runs % warps);
        staged->shared_offset = static_cast<int>(total);
      }
      earlier_runs += runs;
      total += round_up(held, chunk_bytes) + chunk_bytes;
    }
    return total;
  }

  const PoolTask& task_;
  const Walker& walker_;
  int64_t planes_;
  Dims steps_;
  int64_t strip_ = 1;
  int64_t items_ = 0;
};

Recipe stage(PoolTask& task, MakeWalker make_walker, int64_t lanes, const GpuInfo& gpu) {
  if (task.rank() > sf::pool_max_tiled_axes)
    return no_recipe("there are more than three spatial axes");
  if (!task.is_channels_first()) return no_recipe("a tensor is not packed channels-first");
  if (task.searches()) return no_recipe("there are no indices to read");
  if (!task.has_small_geometry() || task.planes() > INT32_MAX / 2) {
    return no_recipe("a plane, or their number, needs 64-bit indices");
  }
  const Walker walker =
      make_walker(task, {.lanes = knob("SLANES", lanes), .wide_indices = false, .is_staged = true});
  if (!walker.refusal.empty()) return no_recipe(walker.refusal);

  // Several blocks to a multiprocessor, so that some copy while others compute.
  const int64_t budget = std::min(gpu.shared_bytes_per_multiprocessor / 4, knob("TILE", 24) * 1024);
  Tile tile{task, walker};
  tile.fit(budget, gpu);
  if (tile.bytes() > std::min(3 * budget, gpu.shared_bytes_per_block)) {
    return no_recipe("a window does not fit in shared memory");
  }
  const int64_t most_threads = knob("STHREADS", 128);
  tile.choose_strip(most_threads);
  const int64_t rounds = ceil_div(tile.items(), most_threads * 2 > 256 ? 256 : most_threads * 2);
  const int64_t threads =
      std::max<int64_t>(round_up(ceil_div(tile.items(), rounds), gpu.lanes), 64);

  Recipe recipe{.variant = text("{} lanes", walker.lanes)};
  recipe.launches.push_back({"pooling/staged.cu", text("sf::pool_staged<{}>", walker.type),
                             launch_shape(tile.count(), threads, tile.bytes()),
                             argument_bytes(tile.arguments(threads / gpu.lanes)),
                             task.addresses()});
  return recipe;
}

}  // namespace

Recipe pool_slide_staged(PoolTask task, const GpuInfo& gpu) {
  return stage(task, sliding_walker, 2, gpu);
}

Recipe pool_scan_staged(PoolTask task, const GpuInfo& gpu) {
  // One thread takes a whole window here; long ones are better shared by a team.
  constexpr int64_t most_taps = 400;
  if (!task.is_backward && task.window_taps() > most_taps)
    return no_recipe("the window is too large");
  return stage(task, scanning_walker, task.is_backward ? 4 : 2, gpu);
}

}  // namespace sailfin::impl::gpu
