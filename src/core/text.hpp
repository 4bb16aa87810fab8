// Formatting. Only text.cpp compiles fmt's implementation, so the library links no libfmt.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>

namespace sailfin::impl {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string text(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

/// "[2, 3, 4]"
std::string list_text(std::span<const std::int64_t> values);

}  // namespace sailfin::impl
