#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec sum_spec;
extern const OperationSpec reduction_spec;

/// Over the axes that it names; or for a sum, over those that y's extents imply.
class Reduction : public Operation {
 public:
  enum Port : std::uint8_t { in, out };

  explicit Reduction(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  /// y, as it broadcasts against x.
  [[nodiscard]] Tensor with_axes_kept(Tensor y) const;

  Reducer reducer;

 private:
  Axes dropped_;  ///< From y, in order.
};

}  // namespace sailfin::impl
