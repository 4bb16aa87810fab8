// Reads a JSON text a small part at a time, so that junk is refused at its first wrong part, and
// never held whole.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

namespace sailfin::impl {

/// One item of a long list.
struct JsonItem {
  const nlohmann::ordered_json& root;  ///< As far as it has been read.
  std::string_view list;               ///< Its key in the root.
  std::size_t number;
  const nlohmann::ordered_json& value;
  std::string_view text;  ///< If it is an object.
};

/// Returns the text's value, in which the root's arrays under the keys `lists` are left empty:
/// their items go to `take`. Rejects repeated keys, and any part that is too deep or too large to
/// be a graph's.
nlohmann::ordered_json read_json(std::string_view json,
                                 std::span<const std::string_view> lists = {},
                                 const std::function<void(const JsonItem&)>& take = {});

/// Such as `tensors[3].name`, for messages.
std::string json_path(std::string_view parent, std::string_view key);

}  // namespace sailfin::impl
