#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec pointwise_forward_spec;
extern const OperationSpec pointwise_backward_spec;

/// A checked pointwise operation in either direction.
class Pointwise : public Operation {
 public:
  enum Port : std::uint8_t {
    first,   ///< x or dy
    second,  ///< other or at
    third,
    result,
  };

  explicit Pointwise(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  Formula formula;
  Terms terms;  ///< The formula's arguments. Those that are values hold a port.

 private:
  void read_terms();
  [[nodiscard]] double number(const FunctionArgument& argument) const;
  void complete_result();
};

}  // namespace sailfin::impl
