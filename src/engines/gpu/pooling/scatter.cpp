// Launches for kernels/pooling/scatter.cu.
#include <algorithm>
#include <limits>

#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/tiling.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Larger tiles would save next to nothing more on halos.
constexpr int64_t most_cells = 1 << 14;

int64_t slice_of(const Dims& extents) { return cells_in(extents) / extents[0]; }

/// The cells that the windows of two chunks can reach: a chunk's cells are written out a turn late.
int64_t ring_of(const Tiling& tiling) {
  const WindowAxis& outer = tiling.task->axes[0];
  const int64_t steps = ceil_div(int64_t{2} * sf::scatter_chunk - 1, slice_of(tiling.sources));
  return std::min(steps * outer.stride + outer.span(), tiling.results[0]) *
         slice_of(tiling.results);
}

int64_t shared_bytes(const Tiling& tiling) {
  const int64_t size = size_of(tiling.task->type);
  const int64_t part =
      sf::scatter_part_elements * (size + 2) + int64_t{2} * sf::scatter_part_padding;
  return sf::scatter_items * part +
         (ring_of(tiling) + 1) * sf::scatter_planes * std::max<int64_t>(size, 4);
}

int64_t blocks_of(const Tiling& tiling) {
  return ceil_div(tiling.items(), int64_t{sf::scatter_items});
}

double microseconds(const Tiling& tiling, const GpuInfo& gpu) {
  if (!fits(shared_bytes(tiling), gpu)) return std::numeric_limits<double>::infinity();
  const int64_t blocks = blocks_of(tiling);
  const int64_t sources = cells_in(tiling.sources);
  const auto loaded = static_cast<double>(round_up(sources, int64_t{sf::scatter_chunk}));
  const auto stored =
      static_cast<double>(round_up(cells_in(tiling.results), int64_t{sf::scatter_chunk}));
  // Without packs, each of a warp's stores to channels-last cells has a sector of its own.
  const double store = tiling.task->has_channels_inside() && !tiling.is_packed() ? 150 : 9;
  const double each_plane = 36 * loaded + store * stored + 1000;
  const double cycles = 2000 + 30 * static_cast<double>(sources) + 6 * loaded + 4 * stored;
  return PoolCost{tiling.bytes(), static_cast<double>(blocks * sf::scatter_planes) * each_plane,
                  cycles * waves(blocks, sf::pool_max_threads, shared_bytes(tiling), gpu)}
      .microseconds(gpu);
}

bool is_column_major(const PoolTask& task) {
  int64_t step = 1;
  for (std::size_t axis = task.rank(); task.position_indices && axis-- > 0;) {
    if (task.axes[axis].input > 1 && task.index_steps[axis] != step) return true;
    step *= task.axes[axis].input;
  }
  return false;
}

}  // namespace

PoolWay pool_scatter(PoolTask task, const GpuInfo& gpu) {
  if (task.mode != PoolMode::max) return no_way("the pooling is not max");
  if (const auto why = prepare_tiling(task); !why.empty()) return no_way(why);
  const auto tiling = quickest_tiling(task, sf::scatter_lanes, most_cells,
                                      [&](const Tiling& each) { return microseconds(each, gpu); });
  if (!tiling) return no_way("no tile fits in shared memory");

  const sf::PoolScatterArguments arguments{
      .tile = tiling->arguments(bits_below(sf::scatter_items), bits_below(sf::scatter_chunk)),
      .ring = divider(ring_of(*tiling)),
      .slice = static_cast<int>(slice_of(tiling->results))};
  Recipe recipe;
  recipe.launches.push_back(
      {"pooling/scatter.cu",
       text("sf::pool_scatter<{}, {}, {}, {}, {}>", kernel_type(task.type), task.side_type(),
            task.rank(), is_column_major(task), tiling->is_packed()),
       launch_shape(blocks_of(*tiling), sf::scatter_threads, shared_bytes(*tiling)),
       argument_bytes(arguments), task.addresses()});
  return {std::move(recipe), microseconds(*tiling, gpu)};
}

}  // namespace sailfin::impl::gpu
