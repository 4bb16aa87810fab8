// ONNX Runtime's C++ wrappers, over the table of functions that it hands to the plugin.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <array>
#include <exception>
#include <string>

#include "sailfin/types.hpp"

namespace sailfin::onnx {

inline constexpr const char* provider_name = "SailfinExecutionProvider";

/// The oldest release that can load the plugin, whichever headers built it.
inline constexpr std::uint32_t api_version = 24;

/// Of the ONNX Runtime that has loaded the plugin: major, minor and patch.
using Version = std::array<int, 3>;

/// No exception may reach ONNX Runtime.
template <class Work>
OrtStatus* guard(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    const bool is_theirs = error.status() == Status::bad_argument;
    return Ort::GetApi().CreateStatus(is_theirs ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

/// One of ONNX Runtime's tables of functions, on the heap until it is released.
template <class Table, class Self>
class Implements : public Table {
  friend Self;

  Implements() : Table{} {
    this->ort_version_supported = api_version;
    this->Release = [](Table* self) noexcept { delete static_cast<Self*>(self); };
  }
};

/// ONNX Runtime makes a tensor even when its allocator has failed.
inline void* memory_of(const auto& tensor) {
  void* data = const_cast<void*>(tensor.GetTensorRawData());
  if (data == nullptr && tensor.GetTensorSizeInBytes() > 0) {
    throw Error{Status::allocation_failed, "out of memory for a tensor of " +
                                               std::to_string(tensor.GetTensorSizeInBytes()) +
                                               " bytes"};
  }
  return data;
}

}  // namespace sailfin::onnx
