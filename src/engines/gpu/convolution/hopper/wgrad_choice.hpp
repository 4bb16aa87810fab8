// The model that picks how Hopper runs wgrad.
#pragma once

#include "engines/gpu/convolution/hopper/tiles.hpp"

namespace sailfin::impl::gpu {

/// Its words are those of sf::WgradArguments.
struct WgradChoice {
  Tile tile{};
  Teamwork teamwork = Teamwork::none;
  Stream stream{};
  int64_t x_line = sf::line_bytes;
  int64_t y_line = sf::line_bytes;
  int64_t shifts = 1;
  int64_t block_lines = sf::slab_lines;
  int64_t chunks = 0;
  int64_t blocks = 0;
  int64_t tile_blocks = 0;
  int64_t row_tiles = 0;
  int64_t column_tiles = 0;
  int64_t slot_bytes = 0;
  int64_t slots = 0;
  int64_t shared_bytes = 0;
  int64_t cluster_rows = 1;
  int64_t cluster_columns = 1;
  int64_t cluster_splits = 1;
  int64_t copies = 1;  ///< Of the sums, in the workspace.
  int64_t split_steps = 0;
  double cycles = 0;

  [[nodiscard]] int64_t cluster() const { return cluster_rows * cluster_columns * cluster_splits; }
  [[nodiscard]] int64_t steps() const { return ceil_div(stream.pixels(), sf::slab_lines); }
  /// Whether the kernel writes dw itself.
  [[nodiscard]] bool is_direct(const ConvTask& task) const {
    return copies == 1 && task.weights_are_packed;
  }
};

/// y is walked in step with x, and reads as zero in any halo.
Stream over_y(Stream stream);

/// Adds the choice's cycles to the steps'.
std::optional<WgradChoice> choose_for_wgrad(Steps& steps, const ConvTask& task,
                                            std::string_view variant);

}  // namespace sailfin::impl::gpu
