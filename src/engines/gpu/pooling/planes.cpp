// Launches for kernels/pooling/planes.cu.
#include <algorithm>
#include <bit>

#include "engines/gpu/pooling/cost.hpp"
#include "engines/gpu/pooling/recipes.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t access_bytes = 16;
constexpr int64_t block_threads = 128;

Recipe planes_recipe(const PoolTask& task, std::string instantiation, LaunchShape shape,
                     int team_bits) {
  const sf::PoolPlanesArguments arguments{.pointers = {},
                                          .length = divider(task.axes[0].input),
                                          .planes = task.planes(),
                                          .plane_index_step = task.plane_index_step,
                                          .p = task.p,
                                          .divisor = static_cast<double>(task.divisor),
                                          .team_bits = team_bits};
  Recipe recipe;
  recipe.launches.push_back({"pooling/planes.cu", std::move(instantiation), shape,
                             argument_bytes(arguments), task.addresses()});
  return recipe;
}

Recipe forward(const PoolTask& task, const GpuInfo& gpu) {
  const int64_t lanes = access_bytes / size_of(task.type);
  const int64_t packs = ceil_div(task.axes[0].input, lanes) + 1;
  // A team with one batch of loads for each member is the widest worth having. Merging it costs
  // more than reading, so long planes get narrower teams for as long as the device stays full.
  const int64_t widest = ceil_div(packs, sf::plane_batch);
  const int64_t turns = 2 * lanes;
  const int64_t to_fill_device = resident_threads(gpu) / 2 / task.planes();
  const int64_t members = std::min({widest, std::max({int64_t{8}, widest / turns, to_fill_device}),
                                    int64_t{sf::pool_max_threads}});
  const auto team = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(members)));
  if (task.planes() < gpu.multiprocessors && widest > 8 * team) {
    return no_recipe("the planes are too few and too long to fill the device");
  }
  const int64_t threads = std::max(team, block_threads);
  return planes_recipe(task, text("sf::pool_planes<{}, {}>", task.reducer("int"), task.side_type()),
                       launch_shape(ceil_div(task.planes(), threads / team), threads,
                                    threads * lanes * task.state_bytes(4)),
                       std::countr_zero(static_cast<std::uint64_t>(team)));
}

Recipe backward(const PoolTask& task) {
  if (task.searches()) return no_recipe("there are no indices to read");
  int64_t bytes = access_bytes;
  for (const sf::PoolSlot unpooled : {sf::result_slot, sf::x_slot}) {
    if (const auto& slot = task.slots.at(unpooled)) bytes = std::min(bytes, slot->tensor.alignment);
  }
  const bool is_whole =
      bytes == access_bytes && task.axes[0].input * size_of(task.type) >= access_bytes;
  const int64_t lanes = is_whole ? access_bytes / size_of(task.type) : 1;

  const int64_t blocks =
      ceil_div(task.planes() * task.axes[0].input, block_threads * sf::plane_batch * lanes);
  return planes_recipe(task,
                       text("sf::pool_planes_backward<{}, {}, {}>", task.gradient_rule("int"),
                            lanes, task.has_small_offsets() ? "int" : "sf::i64"),
                       launch_shape(blocks, block_threads), 0);
}

}  // namespace

PoolWay pool_planes(PoolTask task, const GpuInfo& gpu) {
  if (!task.is_global()) return no_way("the pooling is not global");
  if (!task.is_channels_first()) return no_way("a tensor is not packed channels-first");
  if (!task.has_small_geometry()) return no_way("a plane needs 64-bit indices");
  return {task.is_backward ? backward(task) : forward(task, gpu), floor_microseconds(task, gpu)};
}

}  // namespace sailfin::impl::gpu
