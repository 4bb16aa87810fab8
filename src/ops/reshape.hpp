// The same elements, under other extents or with their axes in another order.
#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec reshape_spec;
extern const OperationSpec permutation_spec;

class Reshape : public Operation {
 public:
  enum Port : std::uint8_t { in, out };

  explicit Reshape(Operation&& unchecked);
  void decompose(Lowering& lowering) const;
};

class Permutation : public Operation {
 public:
  enum Port : std::uint8_t { in, out };

  explicit Permutation(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  Axes axes;  ///< For each of y's, which one of x's it is.
};

}  // namespace sailfin::impl
