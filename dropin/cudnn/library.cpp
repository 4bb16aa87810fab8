// Handles, versions and errors, and the table of all that is implemented.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cudnn/descriptors.hpp"
#include "runtime/cuda/cudnn.hpp"

namespace sailfin::dropin::cudnn {
namespace {

// The release whose interface this is, and the newest CUDA and GPU that it knows.
constexpr std::array version_parts{9, 19, 0};
std::size_t get_version() {
  return version_parts[0] * 10000 + version_parts[1] * 100 + version_parts[2];
}
std::size_t get_cudart_version() { return 13000; }
std::size_t get_max_device_version() { return 1210; }

void get_property(int which, int* value) {
  need(value);
  if (which < 0 || which >= std::ssize(version_parts)) reject("there is no property {}", which);
  *value = version_parts.at(which);
}

void check_version() {}

const char* get_error_string(Code code) {
  switch (code) {
      // clang-format off
    case Code::success: return "CUDNN_STATUS_SUCCESS";
    case Code::not_initialized: return "CUDNN_STATUS_NOT_INITIALIZED";
    case Code::bad_param: return "CUDNN_STATUS_BAD_PARAM";
    case Code::invalid_value: return "CUDNN_STATUS_INVALID_VALUE";
    case Code::bad_param_attribute_type: return "CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE";
    case Code::not_supported: return "CUDNN_STATUS_NOT_SUPPORTED";
    case Code::not_supported_arch_mismatch: return "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH";
    case Code::internal_error: return "CUDNN_STATUS_INTERNAL_ERROR";
    case Code::internal_error_compilation_failed: return "CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED";
    case Code::internal_error_device_allocation_failed: return "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
    case Code::execution_failed: return "CUDNN_STATUS_EXECUTION_FAILED";
      // clang-format on
  }
  return "CUDNN_UNKNOWN_STATUS";
}

void get_last_error_string(char* message, std::size_t capacity) {
  if (message == nullptr || capacity == 0) return;
  const std::string ours = take_last_error();
  if (!ours.empty() || !api().vendors) {
    message[ours.copy(message, capacity - 1)] = '\0';
    return;
  }
  // It returns no status.
  impl::LibraryFunction<void(char*, std::size_t)>{*api().vendors, "cudnnGetLastErrorString"}(
      message, capacity);
}

Code code_of(Status status) {
  switch (status) {
      // clang-format off
    case Status::success: return Code::success;
    case Status::bad_argument: return Code::bad_param;
    case Status::not_supported: return Code::not_supported;
    case Status::not_initialized: return Code::not_initialized;
    case Status::architecture_mismatch: return Code::not_supported_arch_mismatch;
    case Status::allocation_failed: return Code::internal_error_device_allocation_failed;
    case Status::compile_failed: return Code::internal_error_compilation_failed;
    case Status::execution_failed: return Code::execution_failed;
    case Status::internal_error: break;
      // clang-format on
  }
  return Code::internal_error;
}

Functions library_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnGetVersion, constant, get_version),
      SAILFIN_IMPLEMENT(cudnnGetCudartVersion, constant, get_cudart_version),
      SAILFIN_IMPLEMENT(cudnnGetMaxDeviceVersion, constant, get_max_device_version),
      SAILFIN_IMPLEMENT(cudnnGetErrorString, constant, get_error_string),
      SAILFIN_IMPLEMENT(cudnnGetLastErrorString, answers, get_last_error_string),
      SAILFIN_IMPLEMENT(cudnnGetProperty, stand_in, get_property),
      SAILFIN_IMPLEMENT(cudnnGraphVersionCheck, stand_in, check_version),
      SAILFIN_IMPLEMENT(cudnnOpsVersionCheck, stand_in, check_version),
      SAILFIN_IMPLEMENT(cudnnCnnVersionCheck, stand_in, check_version),
      SAILFIN_IMPLEMENT(cudnnAdvVersionCheck, stand_in, check_version),
      SAILFIN_IMPLEMENT(cudnnCreate, answers, create_handle),
      SAILFIN_IMPLEMENT(cudnnDestroy, answers, destroy<Session>),
      SAILFIN_IMPLEMENT(cudnnSetStream, answers, set_stream),
      SAILFIN_IMPLEMENT(cudnnGetStream, stand_in, get_stream),
  };
}

}  // namespace

bool may_use_tf32() {
  static const bool may = [] {
    const char* value = std::getenv("NVIDIA_TF32_OVERRIDE");
    return value == nullptr || std::strcmp(value, "0") != 0;
  }();
  return may;
}

Api describe() {
  Api api{"cuDNN",
          DeviceKind::cuda,
          [](Status status) { return static_cast<int>(code_of(status)); },
          {}};
  for (const auto rows :
       {library_functions, tensor_functions, convolution_functions, pooling_functions,
        activation_functions, dropout_functions, batch_norm_functions, backend_functions})
    std::ranges::copy(rows(), std::back_inserter(api.functions));
  if (wants_vendors("SAILFIN_CUDNN", api.absence))
    api.vendors = impl::cuda::find_cudnn(api.absence);
  return api;
}

}  // namespace sailfin::dropin::cudnn
