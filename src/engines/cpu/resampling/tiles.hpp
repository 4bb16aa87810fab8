// Cuts the result of a resize or a padding into tiles: some rows, by some columns, by some of the
// inner axis. Rows count through all the outer axes.
#pragma once

#include <cstring>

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

/// For memory that the next rows are likely to use. It need not exist.
[[gnu::always_inline]] inline void ask_ahead(const void* at) {
  __builtin_prefetch(reinterpret_cast<const void*>(  // NOLINT(performance-no-int-to-ptr)
      reinterpret_cast<std::uintptr_t>(at) + 2048));
}

/// Quicker than memcpy, both for a few elements and for rows that are not cached.
template <class T>
[[gnu::always_inline]] inline void copy_run(const T* from, int64_t count, T* to) {
  const auto in_blocks = [&]<int64_t Block>() __attribute__((always_inline)) {
    const int64_t last = count - Block;
    for (int64_t i = 0; i < last; i += Block) {
      std::memcpy(to + i, from + i, Block * sizeof(T));
      ask_ahead(from + i);
      ask_ahead(to + i);
    }
    std::memcpy(to + last, from + last, Block * sizeof(T));
  };
  constexpr int64_t line = 64 / sizeof(T);
  if (count >= line) return in_blocks.template operator()<line>();
  if (count >= line / 4) return in_blocks.template operator()<line / 4>();
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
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

  /// At most to the end of the slice. Returns whether it is still in that.
  bool advance(int64_t rows = 1) {
    for (std::size_t i = row_axis; i < axes_->size(); ++i) {
      const ResampledAxis<Map>& axis = (*axes_)[i];
      const int64_t steps = i == row_axis ? rows : 1;
      to_ += steps * axis.to;
      at_[i] += steps;
      if (at_[i] < axis.extent) return i == row_axis;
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
