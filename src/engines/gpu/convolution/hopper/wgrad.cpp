// Launches for kernels/convolution/hopper/wgrad.cu.
#include <algorithm>
#include <cmath>
#include <cstddef>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/hopper/wgrad_choice.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Shifted taps meet dy's zeros in the halo. This holds whatever the tile, for fewer compiles.
bool meets_fillers(const ConvTask& task) {
  return task.meets_fillers || (task.axes[2].stride == 1 && task.axes[2].window > 1);
}

sf::WgradArguments arguments_for(const ConvTask& task, const WgradChoice& c) {
  sf::WgradArguments a{};
  a.stream = c.stream.arguments();
  a.chunks = divider(c.chunks);
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    a.window[i] = divider(task.axes[i].window / (i == 2 ? c.shifts : 1));
    a.dilations[i] = narrowed(task.axes[i].dilation);
  }
  a.shifts = divider(c.shifts);
  a.cluster_rows = divider(c.cluster_rows);
  a.cluster_columns = divider(c.cluster_columns);
  a.cluster_splits = divider(c.cluster_splits);
  a.row_tiles = divider(c.row_tiles / c.cluster_rows);
  a.column_tiles = divider(c.column_tiles / c.cluster_columns);
  a.groups = divider(task.groups);
  a.warpgroups = narrowed(c.tile.warpgroups);
  a.x_line = narrowed(c.x_line);
  a.tile_blocks = narrowed(c.tile_blocks);
  a.blocks = narrowed(c.blocks);
  a.steps = narrowed(c.steps());
  a.split_steps = narrowed(c.split_steps);
  a.is_flat = !task.planar && is_pointwise(task) && matrix_pitch(task.x) && matrix_pitch(task.y);
  a.rounds = c.is_direct(task) && task.weights.type == task.type();
  a.repairs = c.is_direct(task) && meets_fillers(task);
  a.group_channels = narrowed(task.group_channels);
  a.group_filters = narrowed(task.group_filters);
  a.taps = narrowed(task.taps());
  a.pitch = narrowed(round_up(task.group_channels, granule_of(task.type())));
  a.block_bytes = narrowed(c.block_lines * c.x_line);
  a.slots = narrowed(c.slots);
  return a;
}

}  // namespace

Refusal add_hopper_wgrad(Steps& steps, const ConvTask& task, std::string_view variant,
                         Partials& partials) {
  const std::optional<WgradChoice> choice = choose_for_wgrad(steps, task, variant);
  if (!choice)
    return std::isinf(steps.cycles_to_beat) ? "no tile fits, or TMA cannot reach so far" : too_slow;
  const WgradChoice& c = *choice;
  sf::WgradArguments a = arguments_for(task, c);
  partials = {
      c.is_direct(task) ? task.weights.address : steps.allocate(c.copies * weight_sum_bytes(task)),
      DType::f32, c.copies, meets_fillers(task)};
  steps.recipe.variant = variant_name(c.tile, c.teamwork);
  const int64_t tiles = c.row_tiles * c.column_tiles * task.groups;
  LaunchShape shape =
      launch_shape(tiles * c.copies * c.cluster_splits, c.tile.threads(), c.shared_bytes);
  shape.cluster = static_cast<std::uint32_t>(c.cluster());
  const auto map = [&](const Operand& tensor, const Stream& stream, int64_t lines, int64_t line) {
    if (task.planar) return planar_map(tensor);
    return a.is_flat ? matrix_map(tensor, lines, line) : im2col_map(stream, tensor, lines, line);
  };
  steps
      .add("convolution/hopper/wgrad.cu",
           text("sf::hopper_wgrad<sf::WgradGemm<{}, {}, {}, {}, {}>>", kernel_type(task.type()),
                c.tile.kernel_warpgroups, c.tile.slabs, c.tile.columns, task.planar),
           shape, a, {partials.address})
      .maps = {{map(task.x, c.stream, c.block_lines, c.x_line), task.x.address,
                offsetof(sf::WgradArguments, x)},
               {map(task.y, over_y(c.stream), sf::slab_lines, c.y_line), task.y.address,
                offsetof(sf::WgradArguments, y)}};
  if (a.repairs) bind_formula(steps, offsetof(sf::WgradArguments, formula));
  return {};
}

}  // namespace sailfin::impl::gpu
