#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec norm_forward_spec;
extern const OperationSpec norm_backward_spec;

/// A checked group, instance, layer or RMS norm in either direction.
class Norm : public Operation {
 public:
  enum Port : std::uint8_t {
    x,
    scale,
    mean,
    inverse_std,
    // Forward:
    bias,
    y,
    // Backward:
    dy = bias,
    dx,
    dscale,
    dbias,
  };

  explicit Norm(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  /// The values that share their statistics.
  [[nodiscard]] int64_t count() const { return Tensor{.extents = row}.elements(); }
  [[nodiscard]] DType wide_type() const { return sailfin::wide_type(tensor(x).type); }

  bool backward;
  bool rms;
  double epsilon;
  /// The extents of the statistics, and of what shares one of them. Their products are x's.
  Dims statistics;
  Dims row;

 private:
  void find_rows();
  /// As the scale is, or else as one would usually be.
  [[nodiscard]] Tensor usual_parameter() const;
  void expect_narrow_or_wide(Port port) const;
};

}  // namespace sailfin::impl
