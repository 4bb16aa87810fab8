// How fprop and dgrad are cut into tasks. Only the blocks of the depth affect a result's bits, so
// only they do not depend on the number of threads.
#pragma once

#include "engines/cpu/convolution/layer.hpp"

namespace sailfin::impl::cpu {

struct Registers {
  int64_t lanes;
  int64_t element_bytes;
  int64_t most_vectors;  ///< In a tile.
};

/// A task is a box of the result and a range of units. A unit is a tile's width of one group.
struct PixelCut {
  PixelCut(const Layer& layer, const Registers& registers, int threads, bool has_packed_weights);

  [[nodiscard]] int64_t tasks() const { return boxes.count() * ranges; }

  Boxes boxes;
  int64_t depth_block;
  int64_t unit_columns = 0;
  int64_t group_units = 0;
  int64_t task_units = 0;
  int64_t ranges = 0;
  bool keeps_weights =
      false;  ///< A worker holds those of a whole range, from one task to the next.
};

}  // namespace sailfin::impl::cpu
