// Launches for kernels/hopper/weights.cu, and the model that picks its tile.
#include <algorithm>
#include <cstddef>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/hopper.hpp"

namespace sailfin::impl::gpu {
namespace {

struct Choice {
  Tile tile{};
  Stream stream{};
  int64_t shifts = 1;
  int64_t block_lines = sf::slab_lines;
  int64_t blocks = 0;
  int64_t row_tiles = 0;
  int64_t tiles = 0;
  int64_t slot_bytes = 0;
  int64_t slots = 0;
  int64_t shares = 1;
  int64_t share_steps = 0;
  double cycles = 0;
};

/// The narrow tensor is walked in step with the wide one, and reads as zero in any halo.
Stream over_narrow(Stream stream) {
  for (StreamAxis& axis : stream.axes) axis = {axis.extent};
  return stream;
}

std::optional<Choice> best_for(const GpuInfo& gpu, const ConvTask& task, const Tile& tile,
                               bool shifted, int64_t partial_bytes) {
  Choice c{.tile = tile, .stream = Stream::of_windows(task)};
  if (task.planar) c.stream = in_whole_slabs(c.stream);
  const int64_t slabs = tile.warpgroups * tile.slabs;
  if (const WindowAxis& row = task.axes[2]; shifted) {
    if (row.stride > 1 || row.window == 1 || slabs % row.window != 0 || row.span() > sf::slab_lines)
      return std::nullopt;
    c.shifts = row.window;
    c.block_lines += row.span() - 1;
    c.stream = c.stream.with_halo();
  }
  if (!can_walk(c.stream, task.wide) || !can_walk(over_narrow(c.stream), task.narrow))
    return std::nullopt;

  c.blocks = task.taps() / c.shifts * ceil_div(task.group_channels, sf::line_halves);
  c.row_tiles = ceil_div(c.blocks * c.shifts, slabs);
  c.tiles = c.row_tiles * ceil_div(task.group_filters, tile.columns) * task.groups;
  c.slot_bytes = tile.column_blocks() * sf::slab_bytes +
                 slabs / c.shifts * round_up(c.block_lines * sf::line_bytes, 1024);
  c.slots = std::min<int64_t>((gpu.shared_bytes_per_block - sf::hopper_header_bytes) / c.slot_bytes,
                              sf::most_ring_slots);
  if (c.slots < 3) return std::nullopt;

  const int64_t steps = ceil_div(c.stream.pixels(), sf::slab_lines);
  // The copy engine is slow to fill short lines with zeros.
  const double slowed = task.group_channels < sf::line_halves ? 2 : 1;
  const double step = tile.cycles(4, slowed * static_cast<double>(c.slot_bytes));
  const double ends = 2000 + static_cast<double>(tile.rows() * tile.columns) / 16;
  const double memory = memory_cycles(task);
  const int64_t most_shares =
      std::max<int64_t>(std::min(steps, most_partial_bytes / partial_bytes), 1);
  const auto consider = [&](int64_t share_steps, int64_t turns) {
    const int64_t shares = ceil_div(steps, share_steps);
    const double busy =
        static_cast<double>(turns) * (static_cast<double>(share_steps) * step + ends);
    double cycles = std::max(busy, memory + ends + busy / 3);
    if (shares > 1 || !task.weights_are_packed) cycles += summing_cycles(shares * partial_bytes);
    if (shares > most_shares || (c.share_steps > 0 && cycles >= c.cycles)) return;
    c.cycles = cycles;
    c.shares = shares;
    c.share_steps = share_steps;
  };
  // The most shares that fit each number of waves, and a few fewer.
  const int64_t processors = gpu.multiprocessors;
  for (const int64_t quarters : {0, 2, 3, 4, 8, 12, 16}) {
    const int64_t shares = std::clamp<int64_t>(processors * quarters / 4 / c.tiles, 1, most_shares);
    consider(ceil_div(steps, shares), ceil_div(c.tiles * shares, processors));
  }
  // Multiprocessors that one wave leaves idle can take a short last share of several tiles each.
  if (const int64_t idle = processors % c.tiles; idle > 0 && c.tiles < processors) {
    const int64_t turns = ceil_div(c.tiles, idle);
    const auto overhead = static_cast<int64_t>(ends / step) + 1;
    consider(ceil_div(turns * steps + (turns - 1) * overhead, turns * (processors / c.tiles) + 1),
             1);
  }
  return c;
}

/// Shifted taps meet dy's zeros in the halo. This holds whatever the tile, for fewer compiles.
bool meets_fillers(const ConvTask& task) {
  return task.meets_fillers || (task.axes[2].stride == 1 && task.axes[2].window > 1);
}

bool is_direct(const ConvTask& task, const Choice& c) {
  return c.shares == 1 && task.weights_are_packed;
}

sf::WeightArguments arguments_for(const ConvTask& task, const Choice& c) {
  sf::WeightArguments a{};
  a.stream = c.stream.arguments();
  a.chunks = divider(ceil_div(task.group_channels, sf::line_halves));
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    a.window[i] = divider(task.axes[i].window / (i == 2 ? c.shifts : 1));
    a.dilations[i] = narrowed(task.axes[i].dilation);
  }
  a.shifts = divider(c.shifts);
  a.row_tiles = divider(c.row_tiles);
  a.column_tiles = divider(ceil_div(task.group_filters, c.tile.columns));
  a.groups = divider(task.groups);
  a.blocks = narrowed(c.blocks);
  a.steps = narrowed(ceil_div(c.stream.pixels(), sf::slab_lines));
  a.share_steps = narrowed(c.share_steps);
  a.rounds = is_direct(task, c) && task.weights.type == task.type();
  a.repairs = is_direct(task, c) && meets_fillers(task);
  a.group_channels = narrowed(task.group_channels);
  a.group_filters = narrowed(task.group_filters);
  a.taps = narrowed(task.taps());
  a.pitch = narrowed(round_up(task.group_channels, granule_of(task.type())));
  a.block_bytes = narrowed(c.block_lines * sf::line_bytes);
  a.slots = narrowed(c.slots);
  return a;
}

}  // namespace

Refusal add_hopper_weights(Steps& steps, const ConvTask& task, std::string_view variant,
                           Partials& partials) {
  const int64_t bytes = weight_sum_bytes(task);
  std::optional<Choice> best;
  for (const Tile& tile : tiles_for(steps, task, task.group_filters, variant)) {
    for (const bool shifted : {false, true}) {
      const auto choice = best_for(steps.gpu, task, tile, shifted, bytes);
      if (choice && (!best || choice->cycles < best->cycles)) best = choice;
    }
  }
  if (!best) return "no tile fits, or the copy engine cannot reach so far";
  const Choice& c = *best;

  partials = {is_direct(task, c) ? task.weights.address : steps.allocate(c.shares * bytes),
              DType::f32, c.shares, meets_fillers(task)};
  steps.recipe.variant = c.tile.name();
  steps
      .add("hopper/weights.cu",
           text("sf::hopper_weights<sf::WeightProduct<{}, {}, {}, {}, {}>>",
                kernel_type(task.type()), c.tile.warpgroups, c.tile.slabs, c.tile.columns,
                task.planar),
           launch_shape(c.tiles * c.shares, c.tile.threads(),
                        sf::hopper_header_bytes + c.slots * c.slot_bytes),
           arguments_for(task, c), {partials.address})
      .maps = {
      {task.planar ? planar_map(task.wide) : walking_map(c.stream, task.wide, c.block_lines),
       task.wide.address, offsetof(sf::WeightArguments, wide)},
      {task.planar ? planar_map(task.narrow)
                   : walking_map(over_narrow(c.stream), task.narrow, sf::slab_lines),
       task.narrow.address, offsetof(sf::WeightArguments, narrow)}};
  if (is_direct(task, c) && meets_fillers(task))
    bind_formula(steps, offsetof(sf::WeightArguments, formula));
  return {};
}

}  // namespace sailfin::impl::gpu
