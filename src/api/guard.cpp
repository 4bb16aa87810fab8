#include "api/guard.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <new>

namespace sailfin::impl {
namespace {

// A plain array: it can hold an out-of-memory message, and outlives every destructor at exit.
thread_local std::array<char, 4096> last_error{};

/// Of the UTF-8 character that `rest` starts with; zero if it starts with none.
std::size_t character_bytes(std::string_view rest) {
  const auto byte = [&](std::size_t i) {
    return i < rest.size() ? static_cast<unsigned char>(rest[i]) : 0U;
  };
  const auto bytes = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(byte(0))));
  if (bytes == 0) return byte(0) == 0 ? 0 : 1;
  if (bytes == 1 || bytes > 4) return 0;
  unsigned code = byte(0) & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    if (byte(i) >> 6U != 2) return 0;
    code = code << 6U | (byte(i) & 0x3FU);
  }
  const unsigned least = bytes == 2 ? 0x80 : bytes == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= least && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

/// A message may quote any bytes, and be cut anywhere. What is kept is valid UTF-8.
void remember(std::string_view subject, std::string_view message) noexcept {
  std::size_t size = 0;
  for (const std::string_view part : {subject, std::string_view{": "}, message}) {
    size += part.copy(last_error.data() + size, last_error.size() - 1 - size);
  }
  last_error[size] = '\0';
  for (std::size_t at = 0; at < size;) {
    const std::size_t bytes = character_bytes({&last_error[at], size - at});
    if (bytes == 0) last_error[at] = '?';
    at += std::max<std::size_t>(bytes, 1);
  }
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
