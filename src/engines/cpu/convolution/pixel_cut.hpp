// How fprop and dgrad are cut into tasks. Only the slices of the depth affect a result's bits, so
// they depend on neither the number of threads nor the form of the weights.
#pragma once

#include "engines/cpu/convolution/addresses.hpp"

namespace sailfin::impl::cpu {

struct Registers {
  int64_t lanes;
  int64_t element_bytes;
  int64_t most_vectors;  ///< In a tile.

  /// The pixels of a tile that is this wide.
  [[nodiscard]] constexpr int64_t rows_with(int64_t vectors) const {
    return std::min(6 * most_vectors / vectors, Addresses<float>::most_rows);
  }
};

/// A task is a box of the result and a range of units. A unit is a tile's width of one group.
struct PixelCut {
  PixelCut(const Layer& layer, const Registers& registers, int threads, bool has_packed_weights);

  [[nodiscard]] int64_t tasks() const { return boxes.count() * ranges; }

  Boxes boxes;
  std::optional<Zones> zones;
  int64_t depth_slice;  ///< A sum takes every tap of one before the next.
  int64_t depth_block;  ///< Of a pass over the box: one slice, or all.
  int64_t unit_columns = 0;
  int64_t group_units = 0;
  int64_t task_units = 0;
  int64_t ranges = 0;
  bool keeps_weights =
      false;  ///< A worker holds those of a whole range, from one task to the next.
};

}  // namespace sailfin::impl::cpu
