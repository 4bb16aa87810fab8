#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec weight_packing_spec;

/// Packed weights, the same for every SIMD target: [group][panel][tap][depth][column], in f32, or
/// f64. Columns are the channels that a direction writes, and depth those that it sums over. The
/// last panel of a group ends in zeros.
struct WeightPanels {
  static constexpr int64_t panel_bytes = 64;
  /// Narrower groups share their vectors, so their weights stay as they are, in row-major order.
  static constexpr int64_t least_columns = 9;

  WeightPanels(const Tensor& weights, ConvDirection direction, int64_t group_count);

  [[nodiscard]] bool applies() const { return groups == 1 || columns >= least_columns; }
  [[nodiscard]] int64_t panel_columns() const { return panel_bytes / size_of(type); }
  [[nodiscard]] int64_t group_panels() const { return ceil_div(columns, panel_columns()); }
  [[nodiscard]] int64_t bytes() const;

  DType type;
  int64_t groups;
  int64_t columns;
  int64_t depth;
  int64_t taps;
};

/// Copies weights into the layout in which one direction reads them.
class WeightPacking : public Operation {
 public:
  enum Port : std::uint8_t { w, packed };

  explicit WeightPacking(Operation&& unchecked);

  ConvDirection direction;
  int64_t groups;
};

/// Rejects weights that were packed for another direction, group count or shape.
void check_packed_weights(const Tensor& weights, ConvDirection direction, int64_t groups);

}  // namespace sailfin::impl
