// How the kernels that run a chain by itself cut its axes into tiles.
#pragma once

#include <algorithm>

#include "engines/cpu/chain/interpreter.hpp"

namespace sailfin::impl::cpu {

/// Axes that are taken some elements at a time.
struct Grid {
  Grid(const std::vector<ChainAxis>& of, std::array<int64_t, 2> first_sizes)
      : axes{of}, sizes{first_sizes} {
    for (std::size_t i = 0; i < axes.size(); ++i) count *= ceil_div(axes[i].extent, size(i));
  }

  [[nodiscard]] int64_t size(std::size_t axis) const {
    return axis < sizes.size() ? sizes.at(axis) : 1;
  }

  /// Moves the patches to that block, and returns its first two extents.
  std::array<int64_t, 2> locate(int64_t number, const Chain& chain, Patches& patches) const {
    std::array<int64_t, 2> extents{1, 1};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const int64_t blocks = ceil_div(axes[i].extent, size(i));
      const int64_t first = number % blocks * size(i);
      number /= blocks;
      if (i < extents.size()) extents.at(i) = std::min(size(i), axes[i].extent - first);
      for (std::size_t slot = 0; slot < chain.operands.size(); ++slot) {
        patches[slot].data = static_cast<std::byte*>(patches[slot].data) +
                             first * axes[i].steps[slot] * size_of(chain.operands[slot].type);
      }
    }
    return extents;
  }

  std::vector<ChainAxis> axes;
  std::array<int64_t, 2> sizes;
  int64_t count = 1;
};

}  // namespace sailfin::impl::cpu
