#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

/// What resize and padding share: along each axis, an element of y is made from a few of x.
class Resampling : public Operation {
 public:
  enum Port : std::uint8_t {
    source_port,  ///< x or dy.
    result_port,  ///< y or dx.
  };

  [[nodiscard]] const Tensor& source() const { return tensor(source_port); }
  [[nodiscard]] const Tensor& result() const { return tensor(result_port); }
  [[nodiscard]] DType type() const { return source().type; }

  bool is_backward;
  double value;  ///< Of an element of the result that is made from none.

 protected:
  /// Rejects a value that the type cannot hold, and a gradient that is not a float.
  Resampling(Operation&& unchecked, sailfin_kind backward_kind, sailfin_attribute value_id);
};

}  // namespace sailfin::impl
