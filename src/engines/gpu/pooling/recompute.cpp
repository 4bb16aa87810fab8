// Max backward with no saved indices: finds the winners again, a bounded batch of planes at a time.
#include <algorithm>

#include "engines/gpu/pooling/recipes.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Small enough to stay in the L2 cache between the two launches.
constexpr int64_t most_index_bytes = 8 << 20;
/// Parts that start on a multiple of this many channels keep their tensors' alignment.
constexpr int64_t channel_multiple = 16;

/// As with a plan's own choice, a near tie goes to the earlier family.
PoolWay best_way(const PoolTask& task, const GpuInfo& gpu) {
  constexpr double near_tie = 1.25;
  std::optional<PoolWay> best;
  for (const PoolFamily family :
       {pool_planes, pool_slide_staged, pool_slide_direct, pool_scan_staged, pool_scan_direct,
        task.is_backward ? pool_scatter : pool_separable, pool_bands}) {
    PoolWay way = family(task, gpu);
    if (way.recipe.refusal.empty() && (!best || way.microseconds * near_tie < best->microseconds))
      best = std::move(way);
  }
  return best ? std::move(*best) : pool_general(task, gpu);
}

/// The same task on a range of images and channels.
PoolTask part_of(PoolTask task, Range images, Range channels) {
  task.batch = images.end - images.begin;
  task.channels = channels.end - channels.begin;
  for (auto& slot : task.slots) {
    if (!slot) continue;
    Tensor& tensor = slot->tensor;
    const int64_t offset = (images.begin * tensor.strides[0] + channels.begin * tensor.strides[1]) *
                           size_of(tensor.type);
    tensor.extents[0] = task.batch;
    tensor.extents[1] = task.channels;
    if (offset != 0) tensor.alignment = std::min(tensor.alignment, offset & -offset);
    slot->address.offset = offset;
  }
  return task;
}

void append(PoolWay& whole, PoolWay part) {
  whole.recipe.workspace_bytes =
      std::max(whole.recipe.workspace_bytes, part.recipe.workspace_bytes);
  std::ranges::move(part.recipe.launches, std::back_inserter(whole.recipe.launches));
  whole.microseconds += part.microseconds;
}

void append_part(PoolWay& way, PoolTask backward, const GpuInfo& gpu) {
  const auto& dy = backward.slots[sf::source_slot];
  if (!dy) return;
  Tensor indices = dy->tensor;
  indices.type = compact_index_type(backward.window_taps());
  indices.strides = indices.strides_like(indices.extents);
  indices.alignment = default_alignment;

  PoolTask forward = backward;
  forward.is_backward = false;
  forward.slots = {};
  forward.slots[sf::source_slot] = backward.slots[sf::x_slot];
  forward.slots[sf::side_slot] = PoolTask::Slot{indices, {Address::workspace}};
  // The forward pass may use the start of the workspace itself.
  const int64_t offset = round_up(best_way(forward, gpu).recipe.workspace_bytes, default_alignment);
  forward.slots[sf::side_slot] = backward.slots[sf::side_slot] =
      PoolTask::Slot{indices, {Address::workspace, offset}};
  if (!backward.is_max_norm()) backward.slots[sf::x_slot].reset();

  append(way, best_way(forward, gpu));
  append(way, best_way(backward, gpu));
  way.recipe.workspace_bytes =
      std::max(way.recipe.workspace_bytes, offset + indices.elements() * size_of(indices.type));
}

}  // namespace

PoolWay pool_recompute(PoolTask task, const GpuInfo& gpu) {
  if (!task.searches()) return no_way("there are no winners to find");
  int64_t plane_bytes = size_of(compact_index_type(task.window_taps()));
  for (const WindowAxis& axis : task.axes) plane_bytes *= axis.output;
  const int64_t planes = most_index_bytes / plane_bytes;
  if (planes == 0) return no_way("one plane's winners would overfill its workspace");

  int64_t channels = std::min(planes, task.channels);
  if (channels < task.channels && channels > channel_multiple)
    channels -= channels % channel_multiple;
  const int64_t images = std::max<int64_t>(planes / task.channels, 1);
  PoolWay way;
  for (int64_t n = 0; n < task.batch; n += images) {
    for (int64_t c = 0; c < task.channels; c += channels) {
      append_part(way,
                  part_of(task, {n, std::min(n + images, task.batch)},
                          {c, std::min(c + channels, task.channels)}),
                  gpu);
    }
  }
  return way;
}

}  // namespace sailfin::impl::gpu
