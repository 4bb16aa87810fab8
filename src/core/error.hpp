#pragma once

#include <utility>

#include "core/text.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl {

template <class... Arguments>
[[noreturn]] void fail(Status status, fmt::format_string<Arguments...> pattern,
                       Arguments&&... arguments) {
  throw Error{status, text(pattern, std::forward<Arguments>(arguments)...)};
}

/// Refuses the caller's input. Say what arrived and what was expected.
template <class... Arguments>
[[noreturn]] void reject(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  fail(Status::bad_argument, pattern, std::forward<Arguments>(arguments)...);
}

}  // namespace sailfin::impl
