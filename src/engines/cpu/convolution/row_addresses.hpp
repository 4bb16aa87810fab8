// For depthwise windows that overlap along a row: one address for each source pixel of a box, where
// Addresses has one for each tap that reads it.
#pragma once

#include "engines/cpu/convolution/addresses.hpp"

namespace sailfin::impl::cpu {

/// One row of a box of the result. Rows of its windows that meet only padding are left out.
template <class W>
struct ResultRow {
  int64_t pixels;
  W** results;  ///< The last is repeated to fill a tile.
  W** outputs;  ///< As in a Phase.
  const W* const* sources;
  int64_t first_tap;
  int64_t planes;  ///< Of the window, as is the next.
  int64_t rows;
};

template <class W>
struct ResultRows {
  std::span<const ResultRow<W>> all;
  int64_t stride;
  int64_t taps;
  int64_t ahead;  ///< From a source to the one below it, if that is worth asking for; or 0.
  std::array<int64_t, 2> source_steps;  ///< To the next plane, and to the next row.
  std::array<int64_t, 2> tap_steps;
  bool is_reversed;  ///< The first tap has the last weights.
};

template <class W>
class RowAddresses {
 public:
  RowAddresses() = default;
  RowAddresses(ScratchLayout& layout, const Layer& layer, const Box& largest);

  /// Padding reads `zeros`.
  [[nodiscard]] ResultRows<W> list(std::byte* scratch, const Layer& layer, const Box& box,
                                   const Grid<const W>& source, const Grid<W>& result,
                                   const W* zeros, const std::optional<Grid<W>>& output) const;

 private:
  ScratchLayout::Part<ResultRow<W>> rows_;
  ScratchLayout::Part<W*> results_;
  ScratchLayout::Part<const W*> sources_;
};

extern template class RowAddresses<float>;
extern template class RowAddresses<double>;

}  // namespace sailfin::impl::cpu
