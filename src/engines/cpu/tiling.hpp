// Cuts a tensor into boxes, each of which is one task.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <span>

#include "core/tensor.hpp"
#include "core/window.hpp"
#include "runtime/threads.hpp"

namespace sailfin::impl::cpu {

/// A range along each axis.
using Box = std::array<Range, max_rank>;

inline int64_t length(Range range) { return range.end - range.begin; }

/// How one axis may be cut.
struct Cut {
  std::size_t axis = 0;
  int64_t extent = 1;
  int64_t granule = 1;  ///< Tiles start at multiples of this.
  int64_t longest = std::numeric_limits<int64_t>::max();
};

using Cuts = InlineVector<Cut, max_rank>;

class Tiling {
 public:
  /// Tiles of at most `elements`, unless the granules alone exceed that. `cuts` lists the outermost
  /// axis first; inner axes are kept whole where possible.
  Tiling(const Cuts& cuts, int64_t elements);

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] Box operator[](int64_t tile) const;

 private:
  Cuts cuts_;
  std::array<int64_t, max_rank> lengths_{};
  std::array<int64_t, max_rank> pieces_{};
  int64_t count_ = 1;
};

/// How many of `elements` a task should take, given about how many values each one touches. A few
/// tasks per thread even out the load; none is so small that handing it over costs more than it.
int64_t task_elements(const Threads& threads, int64_t elements, double values_each);

}  // namespace sailfin::impl::cpu
