#pragma once

#include "ops/resampling.hpp"

namespace sailfin::impl {

extern const OperationSpec padding_forward_spec;
extern const OperationSpec padding_backward_spec;

/// A checked padding, forward or backward.
class Padding : public Resampling {
 public:
  struct Axis {
    [[nodiscard]] int64_t output() const { return before + input + after; }

    int64_t input = 1;  ///< x's extent.
    int64_t before = 0;
    int64_t after = 0;
    int64_t first = 0;  ///< The border is made from x's elements from this one on,
    int64_t kept = 1;   ///< this many.
  };

  explicit Padding(Operation&& unchecked);

  /// The gradient of a constant border is a crop.
  [[nodiscard]] bool only_moves() const { return !is_backward || border == Border::constant; }

  Border border;
  InlineVector<Axis, max_rank> axes;

 private:
  /// Null if it is not set.
  [[nodiscard]] const Dims* amounts(sailfin_attribute id) const;
  void add_axis(int64_t before, int64_t after);
};

}  // namespace sailfin::impl
