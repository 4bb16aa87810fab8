// The model that picks how Hopper runs fprop or dgrad.
#pragma once

#include "engines/gpu/convolution/hopper/tiles.hpp"

namespace sailfin::impl::gpu {

/// The GEMM, with its sum in lines.
struct LinedGemm : PixelGemm {
  explicit LinedGemm(const ConvTask& of);

  /// Of one load of weights.
  [[nodiscard]] int64_t weight_line_bytes(const Tile& tile) const;
  [[nodiscard]] int64_t box_lines(const Tile& tile) const {
    return across ? line_bytes / 2 : tile.columns;
  }
  /// Whether TMA can store tiles of the result, if that is written in place.
  [[nodiscard]] bool stores_boxes(const Tile& tile, bool shifts) const;

  bool across;  ///< The sum runs over the weights' first axis.
  int64_t line_elements;
  int64_t chunks;
  int64_t quarters;  ///< Of a line, that hold channels.
  int64_t tail;      ///< The same for the last chunk.
  int64_t line_bytes;
  bool is_matrix;  ///< Of the result.
};

struct PixelChoice {
  Tile tile{};
  Teamwork teamwork = Teamwork::none;
  bool shifts = false;
  bool keeps_weights = false;
  int64_t cluster = 1;
  int64_t spread = 1;  ///< The phases, if each has blocks of its own.
  int64_t splits = 1;  ///< In the workspace.
  int64_t source_lines = 0;
  int64_t source_slots = 0;
  int64_t stages = 0;
  int64_t stage_taps = 1;
  int64_t weight_bytes = 0;
  int64_t staging_slots = 0;
  int64_t shared_bytes = 0;
  int64_t tiles = 0;
  int64_t clusters = 0;
  double cycles = 0;

  [[nodiscard]] int64_t sharers() const { return teamwork == Teamwork::multicast ? cluster : 1; }
  /// Of a cluster.
  [[nodiscard]] int64_t rows() const { return tile.rows() * sharers(); }
};

/// Adds the choice's cycles to the steps'.
std::optional<PixelChoice> choose_for_pixels(Steps& steps, const LinedGemm& gemm,
                                             std::string_view variant);

}  // namespace sailfin::impl::gpu
