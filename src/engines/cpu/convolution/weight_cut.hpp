// How wgrad is cut into tasks. The boxes and their splits affect a result's bits, so they do not
// depend on the number of threads.
#pragma once

#include "engines/cpu/convolution/pixel_cut.hpp"

namespace sailfin::impl::cpu {

/// A task sums one split of dy's boxes into a block of dw: part of a group, or some whole groups.
struct WeightCut {
  struct Block {
    Range groups;
    Range columns;
    Range depth;
  };

  WeightCut(const Layer& layer, const Registers& registers, int threads);

  [[nodiscard]] int64_t blocks() const { return counts[0] * counts[1] * counts[2]; }
  /// Whether tiles are better off reading it where it lies than from a copy.
  [[nodiscard]] static bool x_suits_tiles(const Layer& layer, const Registers& registers);
  [[nodiscard]] bool dy_suits_tiles(const Layer& layer, const Registers& registers) const;
  [[nodiscard]] Block block(const Layer& layer, int64_t number) const;

  Boxes boxes;
  int64_t splits = 1;
  int64_t unit_columns;  ///< A tile's width.
  int64_t block_groups = 1;
  int64_t block_columns;
  int64_t block_depth;
  std::array<int64_t, 3> counts{};
};

}  // namespace sailfin::impl::cpu
