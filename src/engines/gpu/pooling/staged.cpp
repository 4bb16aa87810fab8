// Tiles and launches for kernels/pooling/staged.cu.
#include <algorithm>
#include <cmath>
#include <limits>

#include "engines/gpu/pooling/cost.hpp"
#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/staged_part.hpp"
#include "engines/gpu/pooling/walkers.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Part of a pooling task that fits in shared memory.
class Tile {
 public:
  Tile(const PoolTask& task, const Walker& walker)
      : task_{task}, walker_{walker}, planes_{walker.lanes} {
    for (const AxisSteps& axis : walker.axes) steps_.push_back(axis.count);
  }

  /// Cuts the planes until the tile fits. Cutting has costs, so it may take half as much again.
  void cut_to_fit(int64_t budget) {
    if (bytes() <= budget * 3 / 2) return;
    // First only as far as halos stay cheap and runs long; then as far as need be.
    for (const bool thrifty : {true, false}) {
      for (std::size_t axis = 0; axis < rank() && bytes() > budget; ++axis) {
        cut(axis, thrifty ? thrifty_steps(axis) : 1, budget);
      }
      if (bytes() <= budget * 3 / 2) break;
    }
  }

  /// Chooses how many planes the tile takes, its strips and its threads.
  void share_out(int64_t budget, int64_t team, const GpuInfo& gpu) {
    const int64_t group_bytes = bytes();
    const int64_t to_fill_device =
        ceil_div(ceil_div(task_.planes(), walker_.lanes), int64_t{4} * gpu.multiprocessors);
    const int64_t most_groups =
        run_index() > 0 ? 1 : std::clamp<int64_t>(budget / group_bytes, 1, to_fill_device);
    int64_t columns = team;
    for (std::size_t axis = 1; axis < rank(); ++axis) columns *= steps_[axis];

    Sharing best;
    const int64_t fewest_strips = ceil_div(steps_[0], walker_.longest_strip);
    for (int64_t groups = most_groups;
         groups >= std::max<int64_t>(most_groups - 3, ceil_div(most_groups, 2)); --groups) {
      for (int64_t strips = fewest_strips; strips <= steps_[0]; strips += 1 + strips / 4) {
        const Sharing sharing = estimate(groups, group_bytes, columns, strips, gpu);
        if (sharing.cost < best.cost) best = sharing;
        if (groups * columns * strips >= sf::pool_max_threads) break;
      }
    }
    planes_ *= best.groups;
    steps_[0] = best.steps;
    strip_ = best.strip;
    threads_ = best.threads;
    items_ = best.groups * columns / team * ceil_div(steps_[0], strip_);
  }

  [[nodiscard]] int64_t threads() const { return threads_; }
  [[nodiscard]] int64_t bytes() const { return lay_out(nullptr, 1); }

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
    arguments.tile_items = static_cast<int>(items_);
    return arguments;
  }

 private:
  struct Sharing {
    int64_t groups = 1;
    int64_t steps = 1;
    int64_t strip = 1;
    int64_t threads = 0;
    double cost = std::numeric_limits<double>::infinity();  ///< Issue time for one step of a group.
  };

  /// More and shorter strips repeat set-up and halos; fewer leave too few warps to hide latency.
  [[nodiscard]] Sharing estimate(int64_t groups, int64_t group_bytes, int64_t columns,
                                 int64_t strips, const GpuInfo& gpu) const {
    // In instructions.
    constexpr double tile_setup = 180;
    constexpr double item_setup = 100;
    constexpr double tile_copies = 500;
    constexpr double warps_at_half_speed = 12;
    // The tiles of a cut axis hold whole strips.
    const bool is_cut = tiles(0) > 1;
    const int64_t strip = is_cut ? steps_[0] / strips : ceil_div(steps_[0], strips);
    const int64_t steps = is_cut ? steps_[0] / strip * strip : steps_[0];
    const int64_t items = groups * columns * ceil_div(steps, strip);
    const int64_t rounds = ceil_div(items, int64_t{sf::pool_max_threads});
    const int64_t warps = ceil_div(ceil_div(items, rounds), gpu.lanes);

    const double walked = static_cast<double>(round_up(strip, walker_.strip_multiple)) +
                          0.8 * walker_.axes[0].halo_steps();
    const double each_warp =
        tile_setup + static_cast<double>(rounds) *
                         (item_setup + walked * static_cast<double>(walker_.step_cost));
    const int64_t blocks =
        std::min<int64_t>(gpu.shared_bytes_per_multiprocessor / (groups * group_bytes), 16);
    const auto resident = static_cast<double>(std::clamp<int64_t>(blocks * warps, 1, 32));
    const double slowdown = 1 + warps_at_half_speed / resident;
    const double instructions = static_cast<double>(warps) * each_warp + tile_copies;
    return {groups, steps, strip, warps * gpu.lanes,
            instructions * slowdown / static_cast<double>(groups * steps)};
  }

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

  int64_t lay_out(sf::PoolStagedArguments* arguments, int64_t warps) const {
    StagedPart part{.sources = {planes_}, .results = {planes_}, .run_index = run_index()};
    for (std::size_t i = 0; i < rank(); ++i) {
      const AxisSteps& along = walker_.axes[i];
      const bool is_whole = steps_[i] >= along.count;
      part.sources.push_back(is_whole ? StagedPart::whole : along.sources(steps_[i]));
      part.results.push_back(is_whole ? StagedPart::whole : steps_[i] * along.results_each);
    }
    return part.lay_out(task_, arguments, warps);
  }

  const PoolTask& task_;
  const Walker& walker_;
  int64_t planes_;
  Dims steps_;
  int64_t strip_ = 1;
  int64_t items_ = 0;
  int64_t threads_ = 0;
};

/// Shares a long window among neighbouring lanes: first along its rows, then down them.
sf::PoolTeam choose_team(const PoolTask& task) {
  constexpr int most_bits = 5;
  constexpr int64_t taps_per_member = 16;
  constexpr int64_t taps_per_row = 7;
  sf::PoolTeam team{};
  const int wanted = std::min(bits_below(task.window_taps() / taps_per_member), most_bits);
  for (std::size_t axis = task.rank(); axis-- > 0;) {
    const int64_t taps_each = axis == task.rank() - 1 ? taps_per_row : 1;
    team.axis_bits[axis] = static_cast<sf::u8>(
        std::min(wanted - team.bits, bits_below(task.axes[axis].window / taps_each)));
    team.bits += team.axis_bits[axis];
  }
  return team;
}

double microseconds(const PoolTask& task, const Walker& walker, const Tile& tile,
                    const sf::PoolStagedArguments& arguments, const GpuInfo& gpu) {
  // Each run is a copy of its own, and a warp waits for the ragged ends of one after the other.
  constexpr double run_instructions = 100;
  constexpr double run_cycles = 800;
  constexpr double thread_setup = 250;
  double runs = 0;
  for (const sf::StagedSlot& slot : arguments.slots) runs += slot.runs;
  const auto blocks = static_cast<double>(tile.count());
  const auto threads = static_cast<double>(tile.threads());
  const auto lanes = static_cast<double>(walker.lanes);
  const double work = static_cast<double>(round_up(task.planes(), walker.lanes)) *
                      walker.work(lanes, arguments.geometry.strip) / blocks;
  const double cycles = 1500 + (run_cycles * runs * gpu.lanes + 3 * work) / threads;
  const double copied = blocks * static_cast<double>(tile.bytes());
  return PoolCost{std::min(copied, source_bytes(task) + result_bytes(task)),
                  blocks * (work + thread_setup * threads + run_instructions * runs * gpu.lanes),
                  cycles * waves(tile.count(), tile.threads(), tile.bytes(), gpu)}
      .microseconds(gpu);
}

PoolWay stage(PoolTask& task, MakeWalker make_walker, int64_t lanes, sf::PoolTeam team,
              const GpuInfo& gpu) {
  if (task.rank() > sf::pool_max_tiled_axes)
    return no_way("there are more than three spatial axes");
  if (!task.is_channels_first()) return no_way("a tensor is not packed channels-first");
  if (task.searches()) return no_way("there are no indices to read");
  if (!task.has_small_geometry() || task.planes() > INT32_MAX / 2) {
    return no_way("a plane, or their number, needs 64-bit indices");
  }
  if (touched_share(task) < (task.has_small_offsets() ? 0.5 : 0.25))
    return no_way("the strides skip most of what it would copy");
  const Walker walker =
      make_walker(task, {.lanes = lanes, .wide_indices = false, .is_staged = true});
  if (!walker.refusal.empty()) return no_way(walker.refusal);

  // Several blocks to a multiprocessor, so that some copy while others compute.
  // Volumes get more, since their halos cost more.
  const int64_t budget = std::min<int64_t>(gpu.shared_bytes_per_multiprocessor / 4,
                                           (task.rank() == 3 ? 48 : 36) << 10);
  Tile tile{task, walker};
  tile.cut_to_fit(budget);
  if (tile.bytes() > std::min(2 * budget, gpu.shared_bytes_per_block)) {
    return no_way("a window does not fit in shared memory");
  }
  tile.share_out(budget, int64_t{1} << team.bits, gpu);
  const int64_t threads = tile.threads();
  sf::PoolStagedArguments arguments = tile.arguments(threads / gpu.lanes);
  arguments.team = team;

  Recipe recipe{.variant = text("{} lanes", walker.lanes)};
  recipe.launches.push_back({"pooling/staged.cu", text("sf::pool_staged<{}>", walker.type),
                             launch_shape(tile.count(), threads, tile.bytes()),
                             argument_bytes(arguments), task.addresses()});
  return {std::move(recipe), microseconds(task, walker, tile, arguments, gpu)};
}

}  // namespace

PoolWay pool_slide_staged(PoolTask task, const GpuInfo& gpu) {
  return stage(task, sliding_walker, 2, {}, gpu);
}

PoolWay pool_scan_staged(PoolTask task, const GpuInfo& gpu) {
  if (task.is_backward) return stage(task, scanning_walker, 4, {}, gpu);
  // With few taps, working out the window is most of the cost, and more lanes share it.
  const int64_t lanes = task.axes[0].adaptive || task.window_taps() <= 16 ? 4 : 2;
  return stage(task, scanning_walker, lanes, choose_team(task), gpu);
}

}  // namespace sailfin::impl::gpu
