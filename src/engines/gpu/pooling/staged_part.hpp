// Where kernels/pooling/stage.cuh keeps a tile's part of each tensor.
#pragma once

#include "engines/gpu/pooling/task.hpp"

namespace sailfin::impl::gpu {

struct StagedPart {
  static constexpr int64_t whole = -1;

  /// Places each slot in shared memory, and returns the total. Fills in `arguments` if given.
  int64_t lay_out(const PoolTask& task, sf::PoolStagedArguments* arguments, int64_t warps) const;

  // Planes, and then the extent along each axis.
  Dims sources;
  Dims results;
  std::size_t run_index;  ///< One more than the innermost axis that is cut, or 0.
  bool results_overwrite_sources = false;
};

}  // namespace sailfin::impl::gpu
