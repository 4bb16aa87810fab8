// One entry of a suite.
#pragma once

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "error.hpp"
#include "sailfin/tensor.hpp"

namespace sailfin::cli {

struct Operation;

/// A key that an operation's layers may have, and so also a flag of the command.
struct Field {
  enum Form : std::uint8_t { dims, flag, number, choice, text };

  std::string_view name;
  Form form;
  std::string_view help;
};

/// A choice may be typed in any letter case.
inline std::string lower_case(std::string text) {
  for (char& each : text) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return text;
}

inline std::string flag_for(std::string_view field) {
  std::string flag = "--" + std::string{field};
  std::ranges::replace(flag, '_', '-');
  return flag;
}

struct Layer {
  using Value = std::variant<Dims, bool, double, std::string>;

  const Operation* operation = nullptr;
  std::string name{};
  Dims x{};  ///< The input's extents, batch first.
  std::map<std::string, Value, std::less<>> fields{};

  template <class T>
  [[nodiscard]] std::optional<T> find(std::string_view field) const {
    const auto found = fields.find(field);
    if (found == fields.end()) return std::nullopt;
    return std::get<T>(found->second);
  }
  [[nodiscard]] Dims dims(std::string_view field) const {
    return find<Dims>(field).value_or(Dims{});
  }
  [[nodiscard]] bool flag(std::string_view field) const {
    return find<bool>(field).value_or(false);
  }
  [[nodiscard]] std::int64_t groups() const {
    const double count = find<double>("groups").value_or(1);
    if (count < 1 || count > 1e9 || count != std::floor(count))
      fail("groups must be a whole number above 0");
    return static_cast<std::int64_t>(count);
  }
};

}  // namespace sailfin::cli
