// Plain values set on a descriptor, checked against a table. The table also gives their text.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/tensor.hpp"

namespace sailfin::impl {

enum class ValueForm : std::uint8_t {
  flag,
  integer,
  choice,  ///< An index into AttributeSpec::choices.
  dims,    ///< Up to max_rank integers.
  real,
  reals,  ///< Up to max_rank of them.
  text,
};

struct AttributeSpec {
  sailfin_attribute id;
  std::string_view name;
  ValueForm form;
  std::span<const std::string_view> choices{};

  [[nodiscard]] sailfin_value_type value_type() const;
};

/// Rejects a call whose value type is not the attribute's.
void expect_value_type(std::string_view attribute, sailfin_value_type given,
                       sailfin_value_type expected);

class Attributes {
 public:
  using Value = std::variant<Dims, double, std::string, std::vector<double>>;

  explicit Attributes(std::span<const AttributeSpec> table) : table_{table} {}

  /// Null if the table lacks it.
  [[nodiscard]] const AttributeSpec* spec(sailfin_attribute id) const;
  /// Null if it was not set.
  [[nodiscard]] const Value* find(sailfin_attribute id) const;
  void set(const AttributeSpec& spec, sailfin_value_type type, int64_t count, const void* values);

  [[nodiscard]] bool has(sailfin_attribute id) const { return find(id) != nullptr; }
  [[nodiscard]] bool flag(sailfin_attribute id) const { return integer(id).value_or(0) != 0; }
  [[nodiscard]] std::optional<int64_t> integer(sailfin_attribute id) const;
  [[nodiscard]] std::optional<double> real(sailfin_attribute id) const;
  [[nodiscard]] std::span<const double> reals(sailfin_attribute id) const;
  [[nodiscard]] const Dims* dims(sailfin_attribute id) const;
  [[nodiscard]] std::string_view string(sailfin_attribute id) const;

  /// An unset choice is the enum's zero.
  template <class Enum>
  [[nodiscard]] Enum choice(sailfin_attribute id) const {
    return static_cast<Enum>(integer(id).value_or(0));
  }

  /// Such as " mode=max window=[3, 3]": what was set, in the table's order.
  [[nodiscard]] std::string describe() const;

 private:
  std::span<const AttributeSpec> table_;
  std::vector<std::pair<sailfin_attribute, Value>> values_;
};

}  // namespace sailfin::impl
