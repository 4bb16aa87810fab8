#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec batch_norm_forward_spec;
extern const OperationSpec batch_norm_backward_spec;

/// A checked batch norm in either direction.
class BatchNorm : public Operation {
 public:
  enum Port : std::uint8_t {
    x,
    scale,
    mean,
    variance,
    inverse_std,
    // Forward:
    bias,
    y,
    saved_mean,
    saved_inverse_std,
    next_mean,
    next_variance,
    // Backward:
    dy = bias,
    dx,
    dscale,
    dbias,
  };

  explicit BatchNorm(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  [[nodiscard]] int64_t channels() const { return tensor(x).extents[1]; }
  /// The values in one channel.
  [[nodiscard]] int64_t count() const { return tensor(x).elements() / channels(); }
  [[nodiscard]] DType wide_type() const { return sailfin::wide_type(tensor(x).type); }

  bool backward;
  bool training;
  double epsilon;
  double momentum;  ///< Zero for an empty batch, which leaves the running statistics as they are.

 private:
  void check_statistics() const;
  void expect_per_channel(Port port, DType default_type);
};

}  // namespace sailfin::impl
