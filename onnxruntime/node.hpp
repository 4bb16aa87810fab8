// An ONNX node in plain values, which outlive ONNX Runtime's view of the model.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sailfin/tensor.hpp"

namespace sailfin::onnx {

template <class... Arguments>
[[noreturn]] void reject(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error{Status::bad_argument, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

/// Within the library's limit, and cut between two UTF-8 characters.
inline std::string shortened(std::string name) {
  std::size_t size = std::min<std::size_t>(name.size(), 1024);
  while (size > 0 && (name[size] & 0xC0) == 0x80) --size;
  name.resize(size);
  return name;
}

inline std::int64_t count_of(std::span<const std::int64_t> extents) {
  return TensorDesc{.extents = {extents.begin(), extents.end()}}.elements();
}

/// An input or output, as the model declares it.
struct Port {
  [[nodiscard]] bool is_real() const { return type && is_floating(*type); }
  /// Whether a region's graph can compute with it. There a bool is 0 or 1 in f16.
  [[nodiscard]] bool is_held() const { return is_real() || is_bool; }
  [[nodiscard]] DType held_type() const { return is_bool ? DType::f16 : type.value(); }

  std::string name{};           ///< Empty if it is left out.
  std::optional<DType> type{};  ///< None if sailfin has no such type. A bool is a u8.
  std::optional<Dims> shape{};  ///< An extent that is not known is negative.
  bool is_constant = false;
  bool is_bool = false;
  std::optional<std::size_t> producer{};  ///< For an input, the number of the node that writes it.
  std::optional<char> every_byte{};  ///< Of a constant list of equal bytes, as a zero point is.
};

struct Operator;

struct Node {
  using Value = std::variant<std::int64_t, float, std::string, Dims, std::vector<float>>;

  std::string type;
  std::string name;              ///< Its first output's, if it has none.
  int version = 0;               ///< The opset in which its operator last changed.
  const Operator* op = nullptr;  ///< Null if sailfin has none.
  // Neither list ends with a port that is left out.
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::map<std::string, Value, std::less<>> attributes{};  ///< A tensor is its bytes.
  bool is_on_host = false;  ///< It is worked out as its region is planned.

  [[nodiscard]] std::string label() const { return fmt::format("{} node \"{}\"", type, name); }

  [[nodiscard]] bool reads(std::size_t i) const {
    return i < inputs.size() && !inputs[i].name.empty();
  }
  [[nodiscard]] bool writes(std::size_t i) const {
    return i < outputs.size() && !outputs[i].name.empty();
  }

  template <class T>
  [[nodiscard]] std::optional<T> find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? std::nullopt : std::optional{std::get<T>(found->second)};
  }

  [[nodiscard]] std::int64_t integer(std::string_view attribute, std::int64_t otherwise) const {
    return find<std::int64_t>(attribute).value_or(otherwise);
  }
  [[nodiscard]] bool flag(std::string_view attribute) const { return integer(attribute, 0) != 0; }
  /// ONNX Runtime gives a node the defaults of those that it leaves out.
  [[nodiscard]] double real(std::string_view attribute) const {
    return find<float>(attribute).value();
  }
  [[nodiscard]] Dims list(std::string_view attribute) const {
    return find<Dims>(attribute).value_or(Dims{});
  }
  /// The first is the default.
  template <class T>
  [[nodiscard]] T choice(std::string_view attribute,
                         std::initializer_list<std::pair<std::string_view, T>> choices) const {
    const std::optional<std::string> given = find<std::string>(attribute);
    for (const auto& [spelling, value] : choices) {
      if (!given || *given == spelling) return value;
    }
    reject("{} is \"{}\"; expected one of {}", attribute, given.value_or(""),
           fmt::join(std::views::keys(choices), ", "));
  }
};

}  // namespace sailfin::onnx
