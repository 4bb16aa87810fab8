// Cuts the result of a resize or a padding into tiles: some rows, by some columns, by some of the
// inner axis. Rows count through all the outer axes.
#pragma once

#include "engines/cpu/tiling.hpp"
#include "engines/resampled_axes.hpp"

namespace sailfin::impl::cpu {

/// A tile has at most `columns` and `channels`. Each result touches about `values_each`.
template <class Map>
Tiling tiles_of(const ResampledAxes<Map>& axes, const Threads& threads, int64_t columns,
                int64_t channels, double values_each) {
  int64_t rows = 1;
  for (std::size_t i = row_axis; i < axes.size(); ++i) rows *= axes[i].extent;
  const int64_t elements = rows * axes[column_axis].extent * axes[inner_axis].extent;
  return {{{row_axis, rows},
           {column_axis, axes[column_axis].extent, 1, columns},
           {inner_axis, axes[inner_axis].extent, 1, channels}},
          std::max(task_elements(threads, elements, values_each), channels)};
}

/// Steps through rows without dividing.
template <class Map>
class RowCursor {
 public:
  RowCursor(const ResampledAxes<Map>& axes, int64_t row) : axes_{&axes} {
    for (std::size_t i = row_axis; i < axes.size(); ++i) {
      at_[i] = row % axes[i].extent;
      row /= axes[i].extent;
      to_ += at_[i] * axes[i].to;
    }
  }

  int64_t operator[](std::size_t axis) const { return at_[axis]; }
  /// The row's offset in the result.
  [[nodiscard]] int64_t to() const { return to_; }

  /// Returns whether only the first of the outer axes moved.
  bool advance() {
    for (std::size_t i = row_axis; i < axes_->size(); ++i) {
      const ResampledAxis<Map>& axis = (*axes_)[i];
      to_ += axis.to;
      if (++at_[i] < axis.extent) return i == row_axis;
      to_ -= axis.to * axis.extent;
      at_[i] = 0;
    }
    return false;
  }

 private:
  const ResampledAxes<Map>* axes_;
  std::array<int64_t, max_rank + 2> at_{};
  int64_t to_ = 0;
};

}  // namespace sailfin::impl::cpu
