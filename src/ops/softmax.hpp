#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec softmax_forward_spec;
extern const OperationSpec softmax_backward_spec;

/// A checked softmax, or its logarithm, in either direction.
class Softmax : public Operation {
 public:
  enum Port : std::uint8_t {
    in,   ///< x, or dy.
    out,  ///< y, or dx.
    saved_y,
  };

  explicit Softmax(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  bool backward;
  bool is_log;
  std::size_t axis = 0;
};

}  // namespace sailfin::impl
