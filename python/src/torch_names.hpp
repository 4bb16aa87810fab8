// PyTorch as the hot path sees it: through Python's C API, so that no libtorch is linked.
#pragma once

#include "bindings.hpp"

namespace sailfin::python {

/// Objects and interned attribute names, looked up once.
struct TorchNames {
  static nb::object intern(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  nb::object torch = nb::module_::import_("torch");
  nb::object tensor_type = torch.attr("Tensor");
  nb::object parameter_type = torch.attr("nn").attr("Parameter");
  nb::object empty_strided = torch.attr("empty_strided");

  nb::object data_ptr = intern("data_ptr");
  nb::object device = intern("device");
  nb::object dtype = intern("dtype");
  nb::object body = intern("_cdata");
  nb::object is_neg = intern("is_neg");
  nb::object is_nested = intern("is_nested");
  nb::object dtype_and_device = nb::make_tuple(dtype, device);
};

/// Call with the GIL. Never destroyed, since the interpreter may end first.
inline const TorchNames& torch_names() {
  // Not a guarded static: importing may release the GIL, and a waiter would hold it for ever.
  static const TorchNames* names = nullptr;
  if (names == nullptr) names = new TorchNames;
  return *names;
}

inline std::uintptr_t address_of(nb::handle tensor) {
  return nb::cast<std::uintptr_t>(tensor.attr(torch_names().data_ptr)());
}

}  // namespace sailfin::python
