#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec matmul_spec;

/// y[..., m, n] = bias[n] + the sum over k of a[..., m, k] * b[..., k, n].
class Matmul : public Operation {
 public:
  enum Port : std::uint8_t { left, right, bias, result };

  explicit Matmul(Operation&& unchecked);

  /// An operand with as many axes as the result.
  [[nodiscard]] Tensor aligned(Port port) const {
    return broadcast(tensor(port), tensor(result).rank());
  }
  [[nodiscard]] int64_t depth() const { return tensor(left).extents.back(); }
};

}  // namespace sailfin::impl
