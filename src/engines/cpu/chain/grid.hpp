// How the kernels that run a chain by itself cut its axes into tiles.
#pragma once

#include <algorithm>
#include <span>

#include "engines/chain_axes.hpp"

namespace sailfin::impl::cpu {

using Pointers = std::array<void*, Chain::most_operands>;

/// Axes that are taken some elements at a time.
class Grid {
 public:
  /// Along later axes, a block has one element.
  Grid(const Chain& chain, std::vector<ChainAxis> axes, std::array<int64_t, 2> sizes)
      : axes_{std::move(axes)}, sizes_{sizes}, operands_{chain.operands.size()} {
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const int64_t size = i < sizes.size() ? sizes.at(i) : 1;
      if (i < extents_.size()) extents_.at(i) = axes_[i].extent;
      axes_[i].extent = ceil_div(axes_[i].extent, size);
      count_ *= axes_[i].extent;
      for (std::size_t slot = 0; slot < operands_; ++slot)
        axes_[i].steps.at(slot) *=
            axes_[i].extent > 1 ? size * size_of(chain.operands[slot].type) : 0;
    }
  }

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] std::size_t host_bytes() const { return axes_.size() * sizeof(ChainAxis); }

  /// Points to that block, and returns its first two extents.
  std::array<int64_t, 2> locate(int64_t number, std::span<void* const> origins,
                                Pointers& to) const {
    std::array<int64_t, 2> extents{std::min(sizes_[0], extents_[0]),
                                   std::min(sizes_[1], extents_[1])};
    for (std::size_t slot = 0; slot < operands_; ++slot) to[slot] = origins[slot];
    for (std::size_t i = 0; number > 0; ++i) {
      const ChainAxis& axis = axes_[i];
      const int64_t place = number % axis.extent;
      number /= axis.extent;
      if (i < extents.size()) extents[i] = std::min(sizes_[i], extents_[i] - place * sizes_[i]);
      for (std::size_t slot = 0; slot < operands_; ++slot)
        to[slot] = static_cast<std::byte*>(to[slot]) + place * axis.steps[slot];
    }
    return extents;
  }

 private:
  std::vector<ChainAxis> axes_;  ///< They count blocks, and their steps are in bytes.
  std::array<int64_t, 2> sizes_;
  std::array<int64_t, 2> extents_{1, 1};
  std::size_t operands_;
  int64_t count_ = 1;
};

}  // namespace sailfin::impl::cpu
