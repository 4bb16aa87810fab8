// The tiles of conv_mma and conv_tiled, and the cost model that picks one.
#pragma once

#include "engines/gpu/convolution/task.hpp"

namespace sailfin::impl::gpu {

struct GemmSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t copies;         ///< Groups, and in dgrad phases.
  int64_t partial_bytes;  ///< Of one split.
  double deepest = 1;     ///< The depth of the deepest phase, over the mean.
};

struct Tiling {
  [[nodiscard]] std::string name() const { return text("{}x{}", rows, columns); }
  [[nodiscard]] int64_t threads() const;
  /// On one multiprocessor.
  [[nodiscard]] int64_t resident_blocks() const;
  [[nodiscard]] int64_t shared_bytes() const { return (rows + columns) * step_bytes * stages; }

  // As in sf::TileShape.
  int64_t rows;
  int64_t columns;
  int64_t step_bytes = 0;
  int64_t stages = 0;

  int64_t tiles = 0;
  int64_t splits = 0;
  int64_t blocks = 0;
  int64_t tile_steps = 0;  ///< For split-K, rounded up to whole shares.
  int64_t block_steps = 0;
  double cycles = 0;  ///< Without adding up the splits.
};

/// The fastest of those whose name starts with `variant`.
std::optional<Tiling> choose_tiling(Steps& steps, const ConvTask& task, const GemmSizes& gemm,
                                    std::string_view variant);

}  // namespace sailfin::impl::gpu
