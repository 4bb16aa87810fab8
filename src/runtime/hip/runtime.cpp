#include "runtime/hip/runtime.hpp"

#include "core/error.hpp"
#include "runtime/find_library.hpp"

namespace sailfin::impl::hip {
namespace {

SharedLibrary open_runtime() {
  std::string reason;
  if (const auto library = find_rocm_library("libamdhip64", "SAILFIN_HIP", reason)) return *library;
  fail(Status::not_initialized, "no HIP runtime of ROCm 6 or 7 is installed ({})", reason);
}

}  // namespace

void Runtime::raise(Result result, Status status, const std::string& action) const {
  // The host program shares this state, and would take our error for its own.
  take_last_error();
  fail(result == Result::out_of_memory ? Status::allocation_failed : status, "{} failed: {} ({})",
       action, error_string(result), error_name(result));
}

const Runtime& runtime() {
  static const Runtime loaded{open_runtime()};
  return loaded;
}

}  // namespace sailfin::impl::hip
