#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec matmul_spec;

/// y[..., m, n] = bias[n] + the sum over k of a[..., m, k] * b[..., k, n].
class Matmul : public Operation {
 public:
  enum Port : std::uint8_t { left, right, bias, result, left_scale, right_scale };

  explicit Matmul(Operation&& unchecked);

  /// An operand with as many axes as the result.
  [[nodiscard]] Tensor aligned(Port port) const {
    return broadcast(tensor(port), tensor(result).rank());
  }
  [[nodiscard]] int64_t depth() const { return tensor(left).extents.back(); }

  /// The same product of an operand's elements times a scale, each rounded to their type. A scale
  /// that is no constant is a tensor of that type with one element. Only lowering makes these.
  [[nodiscard]] std::shared_ptr<const Operation> scaled(Port port, const Tensor& operand,
                                                        const std::optional<Tensor>& scale,
                                                        double constant) const;
  /// A constant, or the port that has it.
  [[nodiscard]] std::optional<Term> scale_of(Port port) const;
};

}  // namespace sailfin::impl
