// A descriptor of the backend interface: the attributes that were set, and what finalizing found.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "cudnn/constants.hpp"
#include "problem.hpp"

namespace sailfin::dropin::cudnn {

struct ServedGraph;

struct Node {
  using Nodes = std::vector<std::shared_ptr<const Node>>;

  struct Value {
    Attribute attribute;
    Form form;
    std::string bytes{};
    Nodes nodes{};  ///< Null for one that was not finalized.
  };

  [[nodiscard]] const Value* find(Attribute attribute) const;
  void set(Value value);

  template <class T>
  void set(Attribute attribute, Form form, const T& value) {
    set({attribute, form, {reinterpret_cast<const char*>(&value), sizeof value}});
  }

  template <class T>
  [[nodiscard]] std::vector<T> list(Attribute attribute) const {
    const Value* value = find(attribute);
    std::vector<T> values(value != nullptr ? value->bytes.size() / sizeof(T) : 0);
    if (!values.empty())
      std::memcpy(static_cast<void*>(values.data()), value->bytes.data(),
                  values.size() * sizeof(T));
    return values;
  }

  template <class T>
  [[nodiscard]] T one(Attribute attribute, T otherwise = {}) const {
    constexpr std::size_t size = sizeof(T);  // NOLINT(bugprone-sizeof-expression)
    const Value* value = find(attribute);
    if (value != nullptr && value->bytes.size() == size)
      std::memcpy(static_cast<void*>(&otherwise), value->bytes.data(), size);
    return otherwise;
  }

  /// A float or a double.
  [[nodiscard]] double real(Attribute attribute, double otherwise) const;
  /// Rejects one that is missing, not finalized or of another kind.
  [[nodiscard]] const Node& child(Attribute attribute, Kind kind_expected) const;

  Kind kind{};
  bool is_final = false;
  /// NVIDIA's library has no finalized twin of it, so nothing that holds it is passed on.
  bool is_only_ours = false;
  std::vector<Value> values{};

  // A graph's, which its engines, configurations and plans inherit:
  std::shared_ptr<const ServedGraph> served{};
  std::string why_not{};
  bool allows_tf32 = false;
};

/// Of one value of that form.
std::size_t size_of(Form form);

/// How each attribute that sailfin reads is set. One that may be a float may be a double too.
struct AttributeSpec {
  Attribute attribute;
  Kind kind;
  Form form;
  bool is_list = false;
};
const AttributeSpec* spec_of(Attribute attribute);

}  // namespace sailfin::dropin::cudnn
