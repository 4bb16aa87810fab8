// Handles, versions and errors, and the table of all that is implemented.
#include <algorithm>

#include "miopen/descriptors.hpp"
#include "runtime/find_library.hpp"

namespace sailfin::dropin::miopen {
namespace {

/// The release whose interface this is.
void get_version(std::size_t* major, std::size_t* minor, std::size_t* patch) {
  if (major != nullptr) *major = 3;
  if (minor != nullptr) *minor = 3;
  if (patch != nullptr) *patch = 0;
}

const char* get_error_string(Code code) {
  switch (code) {
      // clang-format off
    case Code::success: return "miopenStatusSuccess";
    case Code::not_initialized: return "miopenStatusNotInitialized";
    case Code::bad_parm: return "miopenStatusBadParm";
    case Code::alloc_failed: return "miopenStatusAllocFailed";
    case Code::internal_error: return "miopenStatusInternalError";
    case Code::not_implemented: return "miopenStatusNotImplemented";
      // clang-format on
  }
  return "miopenStatusUnknownError";
}

Code code_of(Status status) {
  if (status == Status::bad_argument) return Code::bad_parm;
  if (status == Status::not_supported || status == Status::architecture_mismatch)
    return Code::not_implemented;
  if (status == Status::not_initialized) return Code::not_initialized;
  return status == Status::allocation_failed ? Code::alloc_failed : Code::internal_error;
}

Functions library_functions() {
  return {
      SAILFIN_IMPLEMENT(miopenGetVersion, stand_in, get_version),
      SAILFIN_IMPLEMENT(miopenGetErrorString, constant, get_error_string),
      SAILFIN_IMPLEMENT(miopenCreate, answers, create_handle),
      SAILFIN_IMPLEMENT(miopenCreateWithStream, answers, create_handle_with),
      SAILFIN_IMPLEMENT(miopenDestroy, answers, destroy<Session>),
      SAILFIN_IMPLEMENT(miopenSetStream, answers, set_stream),
      SAILFIN_IMPLEMENT(miopenGetStream, stand_in, get_stream),
  };
}

}  // namespace

Api describe() {
  Api api{"MIOpen",
          DeviceKind::hip,
          [](Status status) { return static_cast<int>(code_of(status)); },
          {}};
  for (const auto rows : {library_functions, tensor_functions, convolution_functions,
                          pooling_functions, dropout_functions})
    std::ranges::copy(rows(), std::back_inserter(api.functions));
  if (wants_vendors("SAILFIN_MIOPEN", api.absence))
    api.vendors = impl::find_rocm_library("libMIOpen", "SAILFIN_MIOPEN", api.absence, {"1"});
  return api;
}

}  // namespace sailfin::dropin::miopen
