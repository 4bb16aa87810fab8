#define FMT_HEADER_ONLY
#include "core/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace sailfin::impl {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string list_text(std::span<const std::int64_t> values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

}  // namespace sailfin::impl
