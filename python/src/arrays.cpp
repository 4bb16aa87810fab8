// Arrays in and out, through DLPack and the buffer protocol.
#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

DLDataTypeCode code_of(DType type) {
  using enum DType;
  // clang-format off
  switch (type) {
    case f16: case f32: case f64: return kDLFloat;
    case i8: case i32: case i64:  return kDLInt;
    case bf16:                    return kDLBfloat;
    case u8:                      return kDLUInt;
  }
  // clang-format on
  return kDLOpaqueHandle;
}

nb::dlpack::dtype to_dlpack(DType type) {
  return {static_cast<std::uint8_t>(code_of(type)), static_cast<std::uint8_t>(8 * size_of(type)),
          1};
}

/// For the version and the flags, which nanobind leaves alone. Null for any other object.
DLManagedTensorVersioned* tensor_in(nb::handle capsule) {
  constexpr const char* name = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

void mark_as_copy(nb::handle capsule) {
  if (auto* tensor = tensor_in(capsule)) tensor->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
}

void check_capsule(const std::string& label, nb::handle source, bool writable) {
  const auto* tensor = tensor_in(source);
  if (tensor == nullptr) return;
  if (const auto major = tensor->version.major; major != 1) {
    throw Error{Status::not_supported,
                label + " came in DLPack " + std::to_string(major) + "; expected DLPack 1"};
  }
  if (writable && (tensor->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0)
    throw Error{Status::bad_argument, label + " is written, but its library exported a copy"};
}

/// Someone else's array, kept alive.
class View {
 public:
  View(const std::string& label, nb::handle source, bool writable) {
    check_capsule(label, source, writable);
    if (!(writable ? borrow<nb::ndarray<>>(source) : borrow<nb::ndarray<nb::ro>>(source))) {
      throw Error{Status::bad_argument,
                  label + (writable ? " must be a writable" : " must be a") +
                      " NumPy or DLPack array of numbers in native byte order, with strides of "
                      "whole elements"};
    }
    desc_.type = type(label);
    desc_.extents.assign(array_.shape_ptr(), array_.shape_ptr() + array_.ndim());
    desc_.strides.assign(array_.stride_ptr(), array_.stride_ptr() + array_.ndim());
    desc_.alignment = alignment_of(address());
  }

  [[nodiscard]] std::uintptr_t address() const {
    return std::bit_cast<std::uintptr_t>(array_.data());
  }
  [[nodiscard]] nb::tuple layout() const { return to_layout(desc_); }

 private:
  template <class Array>
  bool borrow(nb::handle source) {
    Array array;
    if (source.is_none() || !nb::try_cast(source, array, /*convert=*/false)) return false;
    array_ = nb::ndarray<nb::ro>{array};
    return true;
  }

  [[nodiscard]] DType type(const std::string& label) const {
    if (array_.dtype() == nb::dtype<bool>()) return DType::u8;
    for (std::size_t i = 0; i < detail::type_names.size(); ++i) {
      if (to_dlpack(static_cast<DType>(i)) == array_.dtype()) return static_cast<DType>(i);
    }
    throw Error{Status::not_supported,
                label + " has a type other than f16, bf16, f32, f64, i8, u8, i32 and i64"};
  }

  nb::ndarray<nb::ro> array_;
  TensorDesc desc_;
};

/// An object with __dlpack__, which keeps the buffer alive.
nb::ndarray<nb::array_api> export_buffer(const Buffer& buffer, const nb::tuple& layout,
                                         int device_type, int device_id) {
  const TensorDesc desc = from_layout(layout);
  const std::vector<std::size_t> shape(desc.extents.begin(), desc.extents.end());
  return {buffer.data(),       shape.size(),         shape.data(), nb::find(buffer),
          desc.strides.data(), to_dlpack(desc.type), device_type,  device_id};
}

}  // namespace

void bind_arrays(nb::module_& core) {
  nb::class_<View>(core, "View")
      .def(nb::init<const std::string&, nb::handle, bool>())
      .def_prop_ro("address", &View::address)
      .def_prop_ro("layout", &View::layout);
  core.def("export_buffer", export_buffer);
  core.def("mark_as_copy", mark_as_copy);
}

}  // namespace sailfin::python
