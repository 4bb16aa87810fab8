// Lines on standard error, when SAILFIN_LOG is set to anything but 0.
#pragma once

#include <string_view>

namespace sailfin::impl {

bool log_enabled();
void log_line(std::string_view line);

}  // namespace sailfin::impl
