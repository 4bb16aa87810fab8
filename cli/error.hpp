#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace sailfin::cli {

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error{fmt::format(format, std::forward<Arguments>(arguments)...)};
}

}  // namespace sailfin::cli
