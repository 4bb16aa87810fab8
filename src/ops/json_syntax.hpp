// What is wrong with a JSON text, found before anything is built from it.
#pragma once

#include <string>
#include <string_view>

namespace sailfin::impl {

/// Also rejects repeated keys, and more nesting or items than a graph may have.
void check_json_syntax(std::string_view json);

/// Such as `tensors[3].name`, for messages.
std::string json_path(std::string_view parent, std::string_view key);

}  // namespace sailfin::impl
