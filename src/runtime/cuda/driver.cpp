#include "runtime/cuda/driver.hpp"

#include "core/error.hpp"

namespace sailfin::impl::cuda {
namespace {

SharedLibrary open_driver() {
  std::string reason;
  // Only the loader's path: the copies in toolkits are stubs.
  if (const auto library = SharedLibrary::open("libcuda.so.1", &reason)) return *library;
  fail(Status::not_initialized, "no NVIDIA driver is installed ({})", reason);
}

}  // namespace

Version Driver::version() const {
  int number = 0;
  must(Status::not_initialized, get_version, &number);
  return {.major = number / 1000, .minor = number % 1000 / 10};
}

void Driver::raise(Result result, Status status, const std::string& action) const {
  const auto ask = [&](const Call<Result, const char**>& question, std::string fallback) {
    const char* answer = nullptr;
    return question(result, &answer) == Result::success ? answer : std::move(fallback);
  };
  fail(result == Result::out_of_memory ? Status::allocation_failed : status, "{} failed: {} ({})",
       action, ask(error_string, "unknown error"),
       ask(error_name, text("CUDA error {}", static_cast<unsigned>(result))));
}

const Driver& driver() {
  static const Driver loaded{open_driver()};
  return loaded;
}

}  // namespace sailfin::impl::cuda
