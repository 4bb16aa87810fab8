#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec pointwise_forward_spec;
extern const OperationSpec pointwise_backward_spec;
extern const OperationSpec sum_spec;

/// f64 if any of its tensors is, and otherwise f32.
DType compute_type(const Operation& operation);

/// As NumPy would see it beside a tensor of that rank: axes of extent 1 lead, and have stride 0.
Tensor broadcast(Tensor tensor, std::size_t rank);

/// A checked pointwise operation in either direction.
class Pointwise : public Operation {
 public:
  enum Port : std::uint8_t {
    first,   ///< x or dy
    second,  ///< other or at
    result,
  };

  explicit Pointwise(Operation&& unchecked);

  Function function;
  bool backward;
  double low;
  double high;
  double slope;

 private:
  void check_options() const;
  void complete_result();
};

class Summation : public Operation {
 public:
  enum Port : std::uint8_t { in, out };

  explicit Summation(Operation&& unchecked);
};

}  // namespace sailfin::impl
