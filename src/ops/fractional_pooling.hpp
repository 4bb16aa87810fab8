#pragma once

#include "ops/planes.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl {

extern const OperationSpec fractional_pooling_forward_spec;
extern const OperationSpec fractional_pooling_backward_spec;

/// A checked problem of fractional max pooling, forward or backward.
class FractionalPooling : public Operation {
 public:
  enum Port : std::uint8_t { x, samples, y, indices, dy, dx };

  explicit FractionalPooling(Operation&& unchecked);

  [[nodiscard]] bool is_backward() const {
    return spec().kind == SAILFIN_FRACTIONAL_POOLING_BACKWARD;
  }
  /// The tensor on the input's side of the windows, and the one on the output's.
  [[nodiscard]] const Tensor& unpooled() const { return tensor(is_backward() ? dx : x); }
  [[nodiscard]] const Tensor& pooled() const { return tensor(is_backward() ? dy : y); }
  [[nodiscard]] DType type() const { return unpooled().type; }

  WindowAxes axes;  ///< Only their input, output and window apply: WindowStarts places them.
  IndexKind index_kind;
  DType placement_type;

 private:
  void read_axes();
};

/// The mean distance between windows, rounded to `placement_type`.
double window_spacing(const WindowAxis& axis, DType placement_type);

/// Where one plane's windows start along one axis. Whatever the sample, starts never decrease and
/// every window lies inside the input.
class WindowStarts {
 public:
  WindowStarts() = default;
  WindowStarts(const WindowAxis& axis, double sample, DType placement_type);

  [[nodiscard]] int64_t operator[](int64_t o) const;

 private:
  [[nodiscard]] int64_t scaled(int64_t o) const;

  DType type_{};
  int64_t last_output_ = 0;
  int64_t last_start_ = 0;
  double spacing_ = 0;
  double sample_ = 0;
  int64_t origin_ = 0;
};

}  // namespace sailfin::impl
