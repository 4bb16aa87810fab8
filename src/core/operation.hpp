// What every operation has in common. The operations themselves are in src/ops.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/attributes.hpp"
#include "core/tensor.hpp"

namespace sailfin::impl {

inline constexpr std::size_t max_ports = 12;

enum class PortUse : std::uint8_t { absent, optional_input, input, optional_output, output };

enum class PortRole : std::uint8_t {
  image,     ///< It grows with the batch. An operation is fastest if its images share a layout.
  indices,   ///< An image of places in another.
  weights,   ///< [K, C / groups, window...], or packed.
  channels,  ///< A value for each channel.
  noise,     ///< Random numbers, or what they come from.
};

/// A place where a tensor joins an operation.
struct PortSpec {
  sailfin_attribute id;
  std::string_view name;
  PortUse use;
  PortRole role;
  /// The input whose memory this output may take over, element for element.
  sailfin_attribute in_place_of = 0;
  bool may_be_on_host = false;
  bool may_be_opaque = false;

  [[nodiscard]] bool is_output() const {
    return use == PortUse::optional_output || use == PortUse::output;
  }
  [[nodiscard]] bool is_required() const { return use == PortUse::input || use == PortUse::output; }
};

class Operation;

/// What can be set on an operation. Its traits are in ops/operations.cpp.
struct OperationSpec {
  sailfin_kind kind;
  std::string_view name;
  std::span<const PortSpec> ports;
  std::span<const AttributeSpec> attributes;
  /// Checks the problem, completes its outputs, and returns it as the subclass that engines read.
  std::shared_ptr<const Operation> (*check)(Operation&& unchecked);
  /// If set, sees each run before anything is written, and may reject what its tensors hold. A
  /// pointer is null where the host cannot read.
  void (*check_data)(const Operation&, std::span<const void* const> ports) = nullptr;
};

/// A tensor for each of the spec's ports, where one was given.
using Ports = std::vector<std::optional<Tensor>>;

class Operation {
 public:
  /// Runs the checks that the tables imply, then the spec's own.
  static std::shared_ptr<const Operation> make(const OperationSpec& spec, Attributes attributes,
                                               Ports ports);

  [[nodiscard]] const OperationSpec& spec() const { return *spec_; }
  [[nodiscard]] const Attributes& attributes() const { return attributes_; }
  [[nodiscard]] const Ports& ports() const { return ports_; }
  [[nodiscard]] bool has(std::size_t port) const { return ports_[port].has_value(); }
  [[nodiscard]] const Tensor& tensor(std::size_t port) const;

  /// Whether it changes this input where it lies. That orders no operation after it.
  [[nodiscard]] bool updates(std::size_t port) const { return updated_port_ == port; }
  [[nodiscard]] bool writes(std::size_t port) const {
    return has(port) && (spec_->ports[port].is_output() || updates(port));
  }
  [[nodiscard]] bool writes_nothing() const;
  /// Whether it adds to what its outputs hold, instead of replacing that.
  [[nodiscard]] bool accumulates() const { return accumulates_; }
  [[nodiscard]] bool reads_opaque_layout() const;

  /// f64 if any of its tensors is, and otherwise f32.
  [[nodiscard]] DType compute_type() const;

  /// Its kind, attributes and tensors on one line.
  [[nodiscard]] std::string describe() const;

 protected:
  /// If the port is set: completes it, laid out like `like`, or rejects another type or shape.
  void expect(std::size_t port, DType type, const Dims& extents, const Tensor& like);

  /// If the port is set: completes it with this type, or rejects another shape.
  void expect_extents(std::size_t port, DType default_type, const Dims& extents,
                      const Tensor& like);

  /// Rejects any tensor that is not of a floating-point type.
  void expect_floating() const;

  /// A list of distinct axes of that port's tensor. If it is not set: all of them.
  [[nodiscard]] Axes listed_axes(sailfin_attribute id, std::size_t port) const;

  /// Rejects any of these attributes that is set, since it would have no effect.
  void forbid(std::initializer_list<sailfin_attribute> ids, std::string_view context) const;

  void mark_updated(std::size_t port) { updated_port_ = port; }
  void mark_accumulating() { accumulates_ = true; }
  void make_opaque(std::size_t port, OpaqueLayout layout);

 private:
  Operation(const OperationSpec& spec, Attributes attributes, Ports ports)
      : spec_{&spec}, attributes_{std::move(attributes)}, ports_{std::move(ports)} {}

  const OperationSpec* spec_;
  Attributes attributes_;
  Ports ports_;
  std::optional<std::size_t> updated_port_;
  bool accumulates_ = false;
};

/// For OperationSpec::check.
template <class Checked>
std::shared_ptr<const Operation> check_as(Operation&& unchecked) {
  return std::make_shared<Checked>(std::move(unchecked));
}

/// Such as `pooling_forward "stem"`: how messages name an operation.
std::string operation_label(const OperationSpec& spec, const Attributes& attributes);

}  // namespace sailfin::impl
