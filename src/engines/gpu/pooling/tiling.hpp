// How a task is cut into the items of kernels/pooling/tile.cuh.
#pragma once

#include <functional>

#include "engines/gpu/pooling/cost.hpp"

namespace sailfin::impl::gpu {

struct Tiling {
  /// The task must outlive it.
  Tiling(const PoolTask& of, int64_t group_lanes, const Dims& extents);

  [[nodiscard]] int64_t tiles(std::size_t axis) const;
  [[nodiscard]] int64_t groups() const { return ceil_div(task->channels, lanes); }
  [[nodiscard]] int64_t items() const;
  /// Whether each group of channels can move in one access.
  [[nodiscard]] bool is_packed() const { return task->holds_packs(lanes); }
  /// To and from memory. Halos, and the unused parts of short rows' sectors, count in part.
  [[nodiscard]] double bytes() const;

  [[nodiscard]] sf::PoolTileArguments arguments(int item_bits, int member_bits) const;

  const PoolTask* task;
  int64_t lanes;
  Dims results;  ///< A tile's extents.
  Dims sources;  ///< Those of the box that it reads.
};

int64_t cells_in(const Dims& extents);

inline bool fits(int64_t shared_bytes, const GpuInfo& gpu) {
  return shared_bytes <= std::min(gpu.shared_bytes_per_multiprocessor, gpu.shared_bytes_per_block);
}

/// Empty if a task can be tiled. Makes one image of all its planes, where their strides allow.
std::string_view prepare_tiling(PoolTask& task);

/// Among tiles of at most `most_cells` results. An infinite time rules one out.
std::optional<Tiling> quickest_tiling(const PoolTask& task, int64_t lanes, int64_t most_cells,
                                      const std::function<double(const Tiling&)>& time);

}  // namespace sailfin::impl::gpu
