#include "runtime/log.hpp"

#include <cstdio>
#include <cstdlib>

#include "core/text.hpp"

namespace sailfin::impl {

namespace {

std::string_view setting() {
  const char* value = std::getenv("SAILFIN_LOG");
  return value != nullptr ? value : "";
}

}  // namespace

bool log_enabled() {
  static const bool enabled = !setting().empty() && setting() != "0";
  return enabled;
}

bool log_has_graphs() {
  static const bool wanted = log_enabled() && setting() == "graphs";
  return wanted;
}

// One write, so that lines from several threads stay whole.
void log_plainly(const std::string& line) {
  static_cast<void>(std::fputs((line + '\n').c_str(), stderr));
}

void log_line(std::string_view line) {
  if (log_enabled()) log_plainly(text("sailfin: {}", line));
}

}  // namespace sailfin::impl
