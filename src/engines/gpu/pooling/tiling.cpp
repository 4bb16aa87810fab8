#include "engines/gpu/pooling/tiling.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

namespace sailfin::impl::gpu {
namespace {

int64_t all_results(const PoolTask& task, std::size_t axis) {
  return task.is_backward ? task.axes[axis].input : task.axes[axis].output;
}
int64_t all_sources(const PoolTask& task, std::size_t axis) {
  return task.is_backward ? task.axes[axis].output : task.axes[axis].input;
}

void merge_images(PoolTask& task) {
  const bool nests = std::ranges::all_of(task.slots, [&](const auto& slot) {
    return !slot || slot->tensor.strides[0] == slot->tensor.strides[1] * task.channels;
  });
  if (!nests && task.channels > 1) return;
  for (auto& slot : task.slots) {
    if (!slot) continue;
    if (task.channels == 1) slot->tensor.strides[1] = slot->tensor.strides[0];
    slot->tensor.extents[0] = 1;
    slot->tensor.extents[1] = task.planes();
  }
  task.channels = task.planes();
  task.batch = 1;
}

}  // namespace

int64_t cells_in(const Dims& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies{});
}

Tiling::Tiling(const PoolTask& of, int64_t group_lanes, const Dims& extents)
    : task{&of}, lanes{group_lanes}, results{extents} {
  for (std::size_t i = 0; i < of.rank(); ++i) {
    const WindowAxis& axis = of.axes[i];
    const int64_t reach = of.is_backward ? (results[i] + axis.span() - 2) / axis.stride + 1
                                         : (results[i] - 1) * axis.stride + axis.span();
    sources.push_back(std::min(reach, all_sources(of, i)));
  }
}

int64_t Tiling::tiles(std::size_t axis) const {
  return ceil_div(all_results(*task, axis), results[axis]);
}

int64_t Tiling::items() const {
  int64_t count = task->batch * groups();
  for (std::size_t axis = 0; axis < task->rank(); ++axis) count *= tiles(axis);
  return count;
}

double Tiling::bytes() const {
  constexpr double sector_bytes = 32;
  constexpr double from_cache = 0.5;
  double repeats = 1;
  auto row_bytes = static_cast<double>(size_of(task->type));
  bool is_cut = task->has_channels_inside();
  for (std::size_t axis = task->rank(); axis-- > 0;) {
    repeats *= static_cast<double>(tiles(axis) * sources[axis]) /
               static_cast<double>(all_sources(*task, axis));
    if (!is_cut) row_bytes *= static_cast<double>(results[axis]);
    is_cut = is_cut || tiles(axis) > 1;
  }
  const double ragged = task->has_channels_inside() || !is_cut ? 0 : sector_bytes / row_bytes;
  return (source_bytes(*task) * (1 + from_cache * (repeats - 1)) + result_bytes(*task)) *
         (1 + from_cache * ragged);
}

sf::PoolTileArguments Tiling::arguments(int item_bits, int member_bits) const {
  const bool inside = task->has_channels_inside();
  sf::PoolTileArguments arguments{};
  arguments.geometry = task->geometry(1);
  std::ranges::copy(task->strides(), arguments.strides);
  for (std::size_t axis = 0; axis < task->rank(); ++axis)
    arguments.axes[axis] = {divider(tiles(axis)), divider(results[axis]), divider(sources[axis])};
  arguments.inner_groups = divider(inside ? groups() : 1);
  arguments.outer_groups = divider(inside ? 1 : groups());
  arguments.channels = static_cast<int>(task->channels);
  arguments.items = static_cast<int>(items());
  arguments.results = static_cast<int>(cells_in(results));
  arguments.sources = static_cast<int>(cells_in(sources));
  arguments.item_bits = static_cast<sf::u8>(item_bits);
  arguments.member_bits = static_cast<sf::u8>(member_bits);
  arguments.channels_inside = inside;
  return arguments;
}

std::string_view prepare_tiling(PoolTask& task) {
  if (task.rank() > sf::pool_max_tiled_axes) return "there are more than three spatial axes";
  if (task.axes[0].adaptive) return "the windows are adaptive or global";
  if (task.searches()) return "there are no indices to read";
  if (!task.has_small_geometry() || !task.has_small_offsets()) return "it needs 64-bit indices";
  merge_images(task);
  return {};
}

std::optional<Tiling> quickest_tiling(const PoolTask& task, int64_t lanes, int64_t most_cells,
                                      const std::function<double(const Tiling&)>& time) {
  std::optional<Tiling> best;
  double best_time = std::numeric_limits<double>::infinity();
  Dims results;
  while (results.size() < task.rank()) results.push_back(1);
  // Equal tiles, each extent at most three quarters of the one before.
  const auto search = [&](const auto& self, std::size_t axis, int64_t room) -> void {
    if (axis == task.rank()) {
      const Tiling tiling{task, lanes, results};
      const double each = tiling.items() < INT32_MAX / 2 ? time(tiling) : best_time;
      if (each < best_time) std::tie(best, best_time) = std::pair{tiling, each};
      return;
    }
    const int64_t all = all_results(task, axis);
    for (int64_t most = std::min(all, room); most > 0; most = results[axis] * 3 / 4) {
      results[axis] = ceil_div(all, ceil_div(all, most));
      self(self, axis + 1, room / results[axis]);
    }
  };
  search(search, 0, most_cells);
  return best;
}

}  // namespace sailfin::impl::gpu
