#include "core/attributes.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace sailfin::impl {
namespace {

std::string value_type_name(sailfin_value_type type) {
  constexpr std::array names{"INT64", "DOUBLE", "TEXT", "POINTER", "DESCRIPTOR"};
  if (type < 0 || type >= std::ssize(names)) return text("unknown type {}", type);
  return text("SAILFIN_{}", names.at(static_cast<std::size_t>(type)));
}

Attributes::Value read_value(const AttributeSpec& spec, int64_t count, const void* values) {
  const auto size = static_cast<std::size_t>(count);
  if (spec.form == ValueForm::text) {
    if (size > max_name_bytes)
      reject("{} has {} bytes; the limit is {}", spec.name, count, max_name_bytes);
    return count == 0 ? std::string{} : std::string{static_cast<const char*>(values), size};
  }
  if (spec.form == ValueForm::dims || spec.form == ValueForm::reals) {
    if (size > max_rank) reject("{} has {} values; the limit is {}", spec.name, count, max_rank);
    if (spec.form == ValueForm::dims)
      return Dims{std::span{static_cast<const int64_t*>(values), size}};
    const auto* first = static_cast<const double*>(values);
    return std::vector<double>(first, first + count);
  }
  if (count != 1) reject("{} takes one value, not {}", spec.name, count);
  if (spec.form == ValueForm::real) return *static_cast<const double*>(values);

  const int64_t value = *static_cast<const int64_t*>(values);
  const int64_t choices = spec.form == ValueForm::flag ? 2 : std::ssize(spec.choices);
  if (spec.form != ValueForm::integer && (value < 0 || value >= choices)) {
    reject("{} is {}; expected 0 to {}", spec.name, value, choices - 1);
  }
  return Dims{value};
}

std::string value_text(const AttributeSpec& spec, const Attributes::Value& value) {
  switch (spec.form) {
    case ValueForm::choice:
      return std::string{spec.choices[static_cast<std::size_t>(std::get<Dims>(value)[0])]};
    case ValueForm::dims:
      return list_text(std::get<Dims>(value));
    case ValueForm::real:
      return text("{}", std::get<double>(value));
    case ValueForm::reals: {
      std::string items;
      for (const double item : std::get<std::vector<double>>(value))
        items += text("{}{}", items.empty() ? "" : ", ", item);
      return text("[{}]", items);
    }
    case ValueForm::text:
      return text("{:?}", std::get<std::string>(value));
    case ValueForm::flag:
    case ValueForm::integer:
      break;
  }
  return text("{}", std::get<Dims>(value)[0]);
}

}  // namespace

sailfin_value_type AttributeSpec::value_type() const {
  if (form == ValueForm::real || form == ValueForm::reals) return SAILFIN_DOUBLE;
  return form == ValueForm::text ? SAILFIN_TEXT : SAILFIN_INT64;
}

void expect_value_type(std::string_view attribute, sailfin_value_type given,
                       sailfin_value_type expected) {
  if (given != expected) {
    reject("{} has type {}, not {}", attribute, value_type_name(expected), value_type_name(given));
  }
}

const AttributeSpec* Attributes::spec(sailfin_attribute id) const {
  const auto found = std::ranges::find(table_, id, &AttributeSpec::id);
  return found == table_.end() ? nullptr : &*found;
}

const Attributes::Value* Attributes::find(sailfin_attribute id) const {
  for (const auto& [key, value] : values_) {
    if (key == id) return &value;
  }
  return nullptr;
}

void Attributes::set(const AttributeSpec& spec, sailfin_value_type type, int64_t count,
                     const void* values) {
  expect_value_type(spec.name, type, spec.value_type());
  Value value = read_value(spec, count, values);
  values_.reserve(table_.size());
  std::erase_if(values_, [&](const auto& entry) { return entry.first == spec.id; });
  values_.emplace_back(spec.id, std::move(value));
}

std::optional<int64_t> Attributes::integer(sailfin_attribute id) const {
  const Dims* value = dims(id);
  return value != nullptr ? std::optional{(*value)[0]} : std::nullopt;
}

std::optional<double> Attributes::real(sailfin_attribute id) const {
  const auto* value = std::get_if<double>(find(id));
  return value != nullptr ? std::optional{*value} : std::nullopt;
}

std::span<const double> Attributes::reals(sailfin_attribute id) const {
  const auto* values = std::get_if<std::vector<double>>(find(id));
  return values != nullptr ? std::span<const double>{*values} : std::span<const double>{};
}

const Dims* Attributes::dims(sailfin_attribute id) const { return std::get_if<Dims>(find(id)); }

std::string_view Attributes::string(sailfin_attribute id) const {
  const auto* value = std::get_if<std::string>(find(id));
  return value != nullptr ? *value : std::string_view{};
}

std::string Attributes::describe() const {
  std::string result;
  for (const AttributeSpec& spec : table_) {
    if (const Value* value = find(spec.id)) {
      result += text(" {}={}", spec.name, value_text(spec, *value));
    }
  }
  return result;
}

}  // namespace sailfin::impl
