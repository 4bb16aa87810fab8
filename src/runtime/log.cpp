#include "runtime/log.hpp"

#include <cstdio>
#include <cstdlib>

#include "core/text.hpp"

namespace sailfin::impl {

bool log_enabled() {
  static const bool enabled = [] {
    const char* value = std::getenv("SAILFIN_LOG");
    return value != nullptr && *value != '\0' && std::string_view{value} != "0";
  }();
  return enabled;
}

void log_line(std::string_view line) {
  // One write, so that lines from several threads stay whole.
  if (log_enabled()) static_cast<void>(std::fputs(text("sailfin: {}\n", line).c_str(), stderr));
}

}  // namespace sailfin::impl
