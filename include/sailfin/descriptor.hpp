// Ownership of a C descriptor, with failures thrown. The rest of the frontend is built on it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "sailfin/types.hpp"

namespace sailfin::detail {

inline void check(sailfin_status status) {
  if (status != SAILFIN_SUCCESS) throw Error{static_cast<Status>(status), sailfin_last_error()};
}

/// Copies refer to the same descriptor.
class Descriptor {
 public:
  explicit Descriptor(sailfin_descriptor owned) : pointer_{owned, sailfin_destroy} {}

  static Descriptor create(sailfin_kind kind) {
    sailfin_descriptor created = nullptr;
    check(sailfin_create(kind, &created));
    return Descriptor{created};
  }

  [[nodiscard]] sailfin_descriptor get() const { return pointer_.get(); }

  void finalize() const { check(sailfin_finalize(get())); }

  void set(sailfin_attribute id, sailfin_value_type type, std::size_t count,
           const void* values) const {
    check(sailfin_set(get(), id, type, static_cast<std::int64_t>(count), values));
  }

  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void set(sailfin_attribute id, T value) const {
    const auto wide = static_cast<std::int64_t>(value);
    set(id, SAILFIN_INT64, 1, &wide);
  }
  void set(sailfin_attribute id, double value) const { set(id, SAILFIN_DOUBLE, 1, &value); }
  void set(sailfin_attribute id, const std::vector<std::int64_t>& values) const {
    set(id, SAILFIN_INT64, values.size(), values.data());
  }
  void set(sailfin_attribute id, const std::vector<double>& values) const {
    set(id, SAILFIN_DOUBLE, values.size(), values.data());
  }
  void set(sailfin_attribute id, std::string_view value) const {
    set(id, SAILFIN_TEXT, value.size(), value.data());
  }
  void set(sailfin_attribute id, const Descriptor& value) const {
    sailfin_descriptor raw = value.get();
    set(id, SAILFIN_DESCRIPTOR, 1, static_cast<const void*>(&raw));
  }

  /// Leaves the attribute unset if the value is empty, zero or false.
  template <class T>
  void set_if_given(sailfin_attribute id, const T& value) const {
    if (value == T{}) return;
    if constexpr (requires { value.has_value(); }) {
      if (value.has_value()) set(id, *value);
    } else {
      set(id, value);
    }
  }

  template <class T = std::int64_t>
  [[nodiscard]] T integer(sailfin_attribute id) const {
    std::int64_t value = 0;
    check(sailfin_get(get(), id, SAILFIN_INT64, 1, nullptr, &value));
    return static_cast<T>(value);
  }
  [[nodiscard]] std::vector<std::int64_t> integers(sailfin_attribute id) const {
    return list<std::vector<std::int64_t>>(id, SAILFIN_INT64);
  }
  [[nodiscard]] std::string text(sailfin_attribute id) const {
    return list<std::string>(id, SAILFIN_TEXT);
  }
  [[nodiscard]] std::vector<Descriptor> descriptors(sailfin_attribute id) const {
    auto raw = list<std::vector<sailfin_descriptor>>(id, SAILFIN_DESCRIPTOR, 0);
    std::vector<Descriptor> owned;
    try {
      owned.reserve(raw.size());
      for (sailfin_descriptor& each : raw) owned.emplace_back(std::exchange(each, nullptr));
    } catch (...) {
      for (sailfin_descriptor each : raw) sailfin_destroy(each);
      throw;
    }
    return owned;
  }

 private:
  /// Asks twice only if there are more values than the guess.
  template <class List>
  [[nodiscard]] List list(sailfin_attribute id, sailfin_value_type type,
                          std::int64_t guess = 8) const {
    List values(static_cast<std::size_t>(guess), {});
    std::int64_t count = 0;
    check(sailfin_get(get(), id, type, guess, &count, static_cast<void*>(values.data())));
    if (count > guess) return list<List>(id, type, count);
    values.resize(static_cast<std::size_t>(count));
    return values;
  }

  std::shared_ptr<sailfin_descriptor_s> pointer_;
};

}  // namespace sailfin::detail
