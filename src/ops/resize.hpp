#pragma once

#include "ops/resampling.hpp"

namespace sailfin::impl {

extern const OperationSpec resize_forward_spec;
extern const OperationSpec resize_backward_spec;

inline constexpr std::size_t max_resize_axes = 3;
inline constexpr int64_t max_resize_extent = int64_t{1} << 30;

/// A checked resize, forward or backward.
class Resize : public Resampling {
 public:
  struct Axis {
    int64_t input = 1;   ///< x's extent.
    int64_t output = 1;  ///< y's.
    std::optional<double> scale{};
    double crop_start = 0;
    double crop_end = 1;
    bool is_copied = false;  ///< Each element is made from its own alone.
  };

  explicit Resize(Operation&& unchecked);

  [[nodiscard]] bool only_moves() const { return !is_backward && mode == ResizeMode::nearest; }

  /// The type that positions are worked out in. Both conventions pick the nearest pixel in f32.
  [[nodiscard]] DType position_type() const {
    return mode == ResizeMode::nearest ? DType::f32 : wide_type(type());
  }

  ResizeMode mode;
  Coordinates coordinates;
  Rounding rounding;
  Convention convention;
  bool antialias;
  bool excludes_outside;
  double cubic_a;
  InlineVector<Axis, max_resize_axes> axes;

 private:
  /// Empty if it is not set.
  [[nodiscard]] std::span<const double> numbers(sailfin_attribute id, double least,
                                                double most) const;
  void read_axes();
  [[nodiscard]] bool is_copied(const Axis& axis) const;
};

}  // namespace sailfin::impl
