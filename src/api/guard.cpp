#include "api/guard.hpp"

#include <array>
#include <new>

namespace sailfin::impl {
namespace {

// A plain array: it can hold an out-of-memory message, and outlives every destructor at exit.
thread_local std::array<char, 4096> last_error{};

void remember(std::string_view subject, std::string_view message) noexcept {
  std::size_t size = 0;
  for (const std::string_view part : {subject, std::string_view{": "}, message}) {
    size += part.copy(last_error.data() + size, last_error.size() - 1 - size);
  }
  last_error[size] = '\0';
}

}  // namespace

sailfin_status record_failure(const char* call, const sailfin_descriptor_s* subject) noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      remember(subject != nullptr ? subject->target->label() : call, error.what());
      return static_cast<sailfin_status>(error.status());
    }
  } catch (const std::bad_alloc&) {
    remember(call, "out of host memory");
    return SAILFIN_ALLOCATION_FAILED;
  } catch (const std::exception& error) {
    remember(call, error.what());
  } catch (...) {
    remember(call, "an unknown exception");
  }
  return SAILFIN_INTERNAL_ERROR;
}

}  // namespace sailfin::impl

const char* sailfin_last_error() { return sailfin::impl::last_error.data(); }

const char* sailfin_status_name(sailfin_status status) {
  constexpr std::array names{"success",         "bad argument",          "not supported",
                             "not initialized", "architecture mismatch", "allocation failed",
                             "compile failed",  "execution failed",      "internal error"};
  const bool known = status >= 0 && status < std::ssize(names);
  return known ? names[static_cast<std::size_t>(status)] : "unknown status";
}
