// Launches for kernels/convolution/hopper/wgrad.cu, and the model that picks its tile.
#include <algorithm>
#include <cstddef>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/hopper/tiles.hpp"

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
  int64_t splits = 1;
  int64_t split_steps = 0;
  double cycles = 0;
};

/// y is walked in step with x, and reads as zero in any halo.
Stream over_y(Stream stream) {
  for (StreamAxis& axis : stream.axes) axis = {axis.extent};
  return stream;
}

std::optional<Choice> best_for(const Steps& all, const ConvTask& task, const Tile& tile,
                               bool shifted, int64_t partial_bytes) {
  const GpuInfo& gpu = all.gpu;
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
  if (!fits_im2col(c.stream, task.x) || !fits_im2col(over_y(c.stream), task.y)) return std::nullopt;

  c.blocks = task.taps() / c.shifts * ceil_div(task.group_channels, sf::line_halves);
  c.row_tiles = ceil_div(c.blocks * c.shifts, slabs);
  c.tiles = c.row_tiles * ceil_div(task.group_filters, tile.columns) * task.groups;
  c.slot_bytes = tile.column_blocks() * sf::slab_bytes +
                 slabs / c.shifts * round_up(c.block_lines * sf::line_bytes, 1024);
  c.slots = std::min<int64_t>((gpu.shared_bytes_per_block - sf::hopper_header_bytes) / c.slot_bytes,
                              sf::most_stages);
  if (c.slots < 3) return std::nullopt;

  const int64_t steps = ceil_div(c.stream.pixels(), sf::slab_lines);
  // TMA is slow to fill short lines with zeros.
  const double slowed = task.group_channels < sf::line_halves ? 2 : 1;
  const double step = tile.cycles(4, slowed * static_cast<double>(c.slot_bytes));
  const double ends = 2000 + static_cast<double>(tile.rows() * tile.columns) / 16;
  const double memory = all.memory_cycles(task);
  const int64_t most_splits =
      std::max<int64_t>(std::min(steps, most_partial_bytes / partial_bytes), 1);
  const auto consider = [&](int64_t split_steps, int64_t turns) {
    const int64_t splits = ceil_div(steps, split_steps);
    const double busy =
        static_cast<double>(turns) * (static_cast<double>(split_steps) * step + ends);
    double cycles = std::max(busy, memory + ends + busy / 3);
    if (splits > 1 || !task.weights_are_packed) cycles += summing_cycles(splits * partial_bytes);
    if (splits > most_splits || (c.split_steps > 0 && cycles >= c.cycles)) return;
    c.cycles = cycles;
    c.splits = splits;
    c.split_steps = split_steps;
  };
  // The most splits that fit each number of waves, and a few fewer.
  const int64_t processors = gpu.multiprocessors;
  for (const int64_t quarters : {0, 2, 3, 4, 8, 12, 16}) {
    const int64_t splits = std::clamp<int64_t>(processors * quarters / 4 / c.tiles, 1, most_splits);
    consider(ceil_div(steps, splits), ceil_div(c.tiles * splits, processors));
  }
  // Multiprocessors that one wave leaves idle can take a short last split of several tiles each.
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
  return c.splits == 1 && task.weights_are_packed;
}

sf::WgradArguments arguments_for(const ConvTask& task, const Choice& c) {
  sf::WgradArguments a{};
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
  a.split_steps = narrowed(c.split_steps);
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

Refusal add_hopper_wgrad(Steps& steps, const ConvTask& task, std::string_view variant,
                         Partials& partials) {
  const int64_t bytes = weight_sum_bytes(task);
  std::optional<Choice> best;
  for (const Tile& tile : tiles_for(steps, task, task.group_filters, variant)) {
    for (const bool shifted : {false, true}) {
      const auto choice = best_for(steps, task, tile, shifted, bytes);
      if (choice && (!best || choice->cycles < best->cycles)) best = choice;
    }
  }
  if (!best) return "no tile fits, or TMA cannot reach so far";
  const Choice& c = *best;
  // Short lines cost less beside other kernels than they do between tiles.
  steps.cycles += (task.group_channels < sf::line_halves ? 0.6 : 1) *
                  (c.cycles - (is_direct(task, c) ? 0 : summing_cycles(c.splits * bytes)));

  partials = {is_direct(task, c) ? task.weights.address : steps.allocate(c.splits * bytes),
              DType::f32, c.splits, meets_fillers(task)};
  steps.recipe.variant = c.tile.name();
  steps
      .add("convolution/hopper/wgrad.cu",
           text("sf::hopper_wgrad<sf::WgradGemm<{}, {}, {}, {}, {}>>", kernel_type(task.type()),
                c.tile.warpgroups, c.tile.slabs, c.tile.columns, task.planar),
           launch_shape(c.tiles * c.splits, c.tile.threads(),
                        sf::hopper_header_bytes + c.slots * c.slot_bytes),
           arguments_for(task, c), {partials.address})
      .maps = {
      {task.planar ? planar_map(task.x) : im2col_map(c.stream, task.x, c.block_lines),
       task.x.address, offsetof(sf::WgradArguments, x)},
      {task.planar ? planar_map(task.y) : im2col_map(over_y(c.stream), task.y, sf::slab_lines),
       task.y.address, offsetof(sf::WgradArguments, y)}};
  if (is_direct(task, c) && meets_fillers(task))
    bind_formula(steps, offsetof(sf::WgradArguments, formula));
  return {};
}

}  // namespace sailfin::impl::gpu
