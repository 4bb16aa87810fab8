// Reads tensors' layouts through PyTorch's stable C calls, several times faster than through
// Python.
#pragma once

#include <optional>
#include <span>

#include "bindings.hpp"

namespace sailfin::python {

/// Valid until the tensor changes.
struct TorchLayout {
  std::int32_t type = 0;
  std::int32_t device_type = 0;
  std::int32_t device_index = 0;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;

  [[nodiscard]] bool is_on_cpu() const { return device_type == 0; }
  [[nodiscard]] bool is_on_cuda() const { return device_type == 1; }
};

/// For a torch.Tensor that has an address; nothing if it has no strides. Call with the GIL.
std::optional<TorchLayout> torch_layout(nb::handle tensor);

}  // namespace sailfin::python
