#pragma once

#include <optional>

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec reshape_spec;

class Reshape : public Operation {
 public:
  enum Port : std::uint8_t { in, out };

  explicit Reshape(Operation&& unchecked);
};

/// The strides with which the tensor's own memory has these extents, if there are any.
std::optional<Dims> reshaped_strides(const Tensor& tensor, const Dims& extents);

}  // namespace sailfin::impl
