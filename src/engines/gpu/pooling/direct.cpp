// Launches for kernels/pooling/direct.cu.
#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "engines/gpu/pooling/cost.hpp"
#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/walkers.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr std::string_view file = "pooling/direct.cu";
constexpr std::string_view unsuited = "it cannot run these chains";
constexpr int64_t access_bytes = 16;
constexpr int64_t block_threads = 128;
constexpr int64_t most_compared_strips = 64;

int64_t full_lanes(DType type) { return std::min<int64_t>(access_bytes / size_of(type), 8); }

WalkerLimits direct_limits(const PoolTask& task) {
  int64_t lanes = full_lanes(task.type);
  while (lanes > 1 && !task.holds_packs(lanes)) lanes /= 2;
  // Pads can make more items than any tensor has elements.
  auto items = static_cast<double>(task.planes());
  for (const WindowAxis& axis : task.axes) {
    items *= static_cast<double>(
        task.is_backward ? ceil_div(axis.input + axis.pad_before, axis.stride) : 1);
  }
  const bool is_small = task.has_small_geometry() && task.has_small_offsets() && items < 0x1.fp30;
  return {.lanes = lanes, .wide_indices = !is_small, .is_staged = false};
}

sf::PoolDirectArguments direct_arguments(const PoolTask& task, const Walker& walker,
                                         int64_t strip) {
  const int64_t groups = task.channels / walker.lanes;
  const bool inside = task.has_channels_inside();
  sf::PoolDirectArguments arguments{};
  arguments.geometry = task.geometry(strip);
  arguments.inner_groups = divider(inside ? groups : 1);
  arguments.outer_groups = divider(inside ? 1 : groups);
  arguments.channels = task.channels;
  arguments.total = task.batch * groups;
  for (std::size_t axis = 0; axis < task.rank(); ++axis) {
    arguments.items[axis] = divider(ceil_div(walker.axes[axis].count, axis == 0 ? strip : 1));
    arguments.total *= arguments.items[axis].value;
  }
  std::ranges::copy(task.strides(), arguments.strides);
  return arguments;
}

/// Equal strips, as long as the walker wants unless that would leave the device short of threads.
int64_t choose_strip(const PoolTask& task, const Walker& walker, const GpuInfo& gpu) {
  int64_t columns = task.planes() / walker.lanes;
  for (std::size_t axis = 1; axis < task.rank(); ++axis) columns *= walker.axes[axis].count;
  const int64_t steps = walker.axes[0].count;
  const int64_t strips = std::max(ceil_div(steps, walker.wanted_strip),
                                  ceil_div(resident_threads(gpu) / walker.crowding, columns));
  const int64_t usual = std::min(strips, steps);
  if (walker.few_threads == 0 || usual > most_compared_strips) return ceil_div(steps, usual);

  // So few threads run at once that a last, partial wave of them takes almost a full one's time.
  const auto time = [&](int64_t count) {
    const int64_t waves = ceil_div(columns * count, walker.few_threads * gpu.multiprocessors);
    return static_cast<double>(waves) *
           (static_cast<double>(ceil_div(steps, count)) + walker.axes[0].halo_steps());
  };
  const auto counts = std::views::iota(ceil_div(steps, walker.longest_strip), usual + 1);
  return ceil_div(steps, std::ranges::min(counts, {}, time));
}

Recipe thread_per_item(const PoolTask& task, const Walker& walker, const GpuInfo& gpu) {
  if (!task.chains.suit(walker.lanes)) return no_recipe(unsuited);
  const auto arguments = direct_arguments(task, walker, choose_strip(task, walker, gpu));
  Recipe recipe{.variant = text("{} lanes", walker.lanes)};
  recipe.launches.push_back(
      {file, text("sf::pool_direct<{}, {}>", walker.type, task.chains.types(walker.lanes)),
       launch_shape(ceil_div(arguments.total, block_threads), block_threads),
       argument_bytes(arguments), task.addresses()});
  task.chains.bind(recipe.launches.back(), walker.lanes);
  return recipe;
}

/// Teams set the order of a sum, so they must follow from the shape alone and not from alignment.
sf::PoolTeamArguments choose_teams(const PoolTask& task, const GpuInfo& gpu, bool may_split) {
  constexpr int64_t least_taps = 4;
  constexpr int64_t groups_in_a_line = 128 / access_bytes;
  const bool inside = task.has_channels_inside();
  const int64_t groups = inside ? ceil_div(task.channels, full_lanes(task.type)) : task.channels;
  int64_t outputs = task.batch * groups;
  for (const WindowAxis& axis : task.axes) outputs *= axis.output;

  int64_t members = ceil_div(resident_threads(gpu) * 3 / 4, outputs);
  // Neighbouring threads should read neighbouring elements: channels, or else taps.
  if (!inside)
    members = std::max(members, std::min<int64_t>(task.axes.back().window / 2, gpu.lanes));
  members = std::min(members, task.window_taps() / least_taps);
  const int block_bits = bits_below(members > 32 ? sf::pool_max_team_threads : block_threads);
  const int channel_bits = inside ? bits_below(std::min<int64_t>(groups, groups_in_a_line)) : 0;
  int bits_left = std::min(bits_below(members), block_bits - channel_bits);

  sf::PoolTeamArguments teams{};
  for (std::size_t i = 0; i < task.rank(); ++i) {
    const std::size_t axis = inside ? i : task.rank() - 1 - i;
    const int bits = std::min(bits_left, bits_below(task.axes[axis].window));
    teams.team.axis_bits[axis] = static_cast<sf::u8>(bits);
    teams.team.bits += teams.team.axis_bits[axis];
    bits_left -= bits;
  }
  teams.item_bits = static_cast<sf::u8>(block_bits - teams.team.bits);
  teams.members_adjacent = !inside;

  // A second launch costs microseconds, so blocks share a window only if the device would idle.
  const int64_t spare =
      std::min(members >> teams.team.bits, task.axes[0].window >> teams.team.axis_bits[0]);
  const bool is_long = task.window_taps() >> teams.team.bits >= 8 * least_taps;
  teams.splits = divider(may_split && is_long && spare >= 4 ? spare : 1);
  return teams;
}

Recipe team_per_output(const PoolTask& task, const Walker& walker,
                       sf::PoolTeamArguments arguments) {
  if (!task.chains.suit(walker.lanes)) return no_recipe(unsuited);
  arguments.direct = direct_arguments(task, walker, 1);
  const int64_t splits = arguments.splits.value;
  const int64_t threads = int64_t{1} << (arguments.team.bits + arguments.item_bits);
  const int64_t blocks = ceil_div(arguments.direct.total, int64_t{1} << arguments.item_bits);
  const int64_t state_bytes = walker.state_bytes;
  Addresses addresses = task.addresses();
  addresses.push_back({splits > 1 ? Address::workspace : Address::nowhere});

  Recipe recipe{.variant = text("{} lanes", walker.lanes),
                .workspace_bytes = splits > 1 ? splits * arguments.direct.total * state_bytes : 0};
  const auto add = [&](int64_t grid) {
    recipe.launches.push_back(
        {file, text("sf::pool_teams<{}, {}>", walker.type, task.chains.types(walker.lanes)),
         launch_shape(grid, threads, arguments.team.bits > 0 ? threads * state_bytes : 0),
         argument_bytes(arguments), addresses});
    task.chains.bind(recipe.launches.back(), walker.lanes);
  };
  add(blocks * splits);
  if (splits > 1) {
    arguments.merges_splits = true;
    add(blocks);
  }
  return recipe;
}

/// `team` threads share each item.
double microseconds(const PoolTask& task, const Walker& walker, int64_t team, const GpuInfo& gpu) {
  // A scan's loops wait for global memory at each turn.
  const double cycles_per_instruction = walker.slides ? 3 : 8;
  constexpr double member_work = 60;
  const bool inside = task.has_channels_inside();
  const auto lanes =
      static_cast<double>(inside ? std::gcd(task.channels, full_lanes(task.type)) : 1);
  const auto planes = static_cast<double>(task.planes());
  double items = planes / lanes;
  for (const AxisSteps& axis : walker.axes) items *= static_cast<double>(axis.count);
  const double to_fill =
      items * static_cast<double>(walker.crowding) / static_cast<double>(resident_threads(gpu));
  const double strip = std::clamp(
      to_fill, 1.0, static_cast<double>(std::min(walker.wanted_strip, walker.axes[0].count)));
  const double threads = items / strip * static_cast<double>(team);
  // Without packs a sliding thread's accesses are narrow, and far from its neighbours'.
  const double scattered = walker.slides && lanes == 1 ? 2 : 1;
  const double instructions =
      scattered * planes * walker.work(lanes, strip) + (team > 1 ? member_work * threads : 0);
  return PoolCost{source_bytes(task) * touched_share(task) + result_bytes(task), instructions,
                  1000 + cycles_per_instruction * instructions / threads}
      .microseconds(gpu);
}

PoolWay scan(PoolTask& task, WalkerLimits limits, const GpuInfo& gpu, bool may_split) {
  const Walker walker = scanning_walker(task, limits);
  if (task.is_backward)
    return {thread_per_item(task, walker, gpu), microseconds(task, walker, 1, gpu)};
  const sf::PoolTeamArguments teams = choose_teams(task, gpu, may_split);
  return {team_per_output(task, walker, teams),
          microseconds(task, walker, teams.splits.value << teams.team.bits, gpu)};
}

}  // namespace

PoolWay pool_slide_direct(PoolTask task, const GpuInfo& gpu) {
  const Walker walker = sliding_walker(task, direct_limits(task));
  if (!walker.refusal.empty()) return no_way(walker.refusal);
  return {thread_per_item(task, walker, gpu), microseconds(task, walker, 1, gpu)};
}

PoolWay pool_scan_direct(PoolTask task, const GpuInfo& gpu) {
  if (task.rank() > 3) return no_way("there are more than three spatial axes");
  if (task.searches()) return no_way("there are no indices to read");
  return scan(task, direct_limits(task), gpu, true);
}

PoolWay pool_general(PoolTask task, const GpuInfo& gpu) {
  constexpr double wide_arithmetic = 4;
  PoolWay way = scan(task, {.lanes = 1, .wide_indices = true, .is_staged = false}, gpu, false);
  way.microseconds *=
      wide_arithmetic * static_cast<double>(task.searches() ? task.window_taps() : 1);
  return way;
}

}  // namespace sailfin::impl::gpu
