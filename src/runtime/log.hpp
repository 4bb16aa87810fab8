// Lines on standard error, when SAILFIN_LOG is set to anything but 0.
#pragma once

#include <string>
#include <string_view>

namespace sailfin::impl {

bool log_enabled();
bool log_has_graphs();
void log_plainly(const std::string& line);
void log_line(std::string_view line);

}  // namespace sailfin::impl
