// The life cycle that every descriptor shares: set, finalize, get.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/attributes.hpp"

namespace sailfin::impl {

class Descriptor;
using Link = std::shared_ptr<Descriptor>;

/// What sailfin_get copies out. The alternatives are in the order of the value types.
using Reply = std::variant<std::vector<int64_t>, std::vector<double>, std::string,
                           std::vector<void*>, std::vector<Link>>;

class Descriptor {
 public:
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  virtual ~Descriptor() = default;

  /// The arguments of one sailfin_set.
  struct Setting {
    sailfin_attribute id;
    sailfin_value_type type;
    int64_t count;
    const void* values;

    /// Before any is read.
    void expect_at_most(std::size_t most, std::string_view name) const;
    [[nodiscard]] std::vector<int64_t> uids(std::string_view name) const;
    [[nodiscard]] std::vector<Link> links(std::string_view name) const;
    [[nodiscard]] Link link(std::string_view name) const;
  };

  void set(const Setting& setting);
  void finalize();
  [[nodiscard]] Reply get(sailfin_attribute id, sailfin_value_type type) const;

  /// Starts its error messages.
  [[nodiscard]] virtual std::string label() const = 0;

  /// Rejects a descriptor of another kind, or one that is not finalized.
  template <class Kind>
  [[nodiscard]] const Kind& as(std::string_view role) const {
    const auto* result = dynamic_cast<const Kind*>(this);
    if (result == nullptr) reject("{} must be {}, not a {}", role, Kind::noun, label());
    if (!finalized_) fail(Status::not_initialized, "{} is not finalized", role);
    return *result;
  }

 protected:
  explicit Descriptor(std::span<const AttributeSpec> table) : attributes_{table} {}
  explicit Descriptor(Attributes attributes) : attributes_{std::move(attributes)} {}

  [[nodiscard]] const Attributes& attributes() const { return attributes_; }

  /// Takes a setting that the table does not list.
  virtual void set_other(const Setting& setting);
  /// Checks the settings and builds what they describe. Changes nothing if it throws.
  virtual void freeze() = 0;
  /// By default, what was set; a subclass answers first for what it works out.
  [[nodiscard]] virtual Reply report(sailfin_attribute id) const;

 private:
  Attributes attributes_;
  bool finalized_ = false;
};

inline Reply integer_reply(auto value) { return std::vector{static_cast<int64_t>(value)}; }

inline Reply dims_reply(const Dims& values) {
  return std::vector<int64_t>(values.begin(), values.end());
}

}  // namespace sailfin::impl

/// One reference, as the C interface hands it out.
struct sailfin_descriptor_s {
  sailfin::impl::Link target;
};
