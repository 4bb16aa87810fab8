#include "core/operation.hpp"

#include <cstdlib>

namespace sailfin::impl {
namespace {

void check_size(const Tensor& tensor, std::string_view port) {
  int64_t elements = 1;
  int64_t span = 0;
  int64_t longest_step = 0;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
    elements *= std::max<int64_t>(tensor.extents[axis], 1);
    longest_step = std::max(longest_step, std::abs(tensor.strides[axis]));
    span += std::max<int64_t>(tensor.extents[axis] - 1, 0) * std::abs(tensor.strides[axis]);
  }
  if (elements > max_elements)
    reject("{} has extents {}; the limit is 2^40 elements", port, list_text(tensor.extents));
  if (std::max(span, longest_step) > max_offset)
    reject("{} has strides {}; the limit on an offset is 2^44 elements", port,
           list_text(tensor.strides));
  if (tensor.opaque.bytes > max_offset) reject("{} is packed in more than 2^44 bytes", port);
}

}  // namespace

std::string operation_label(const OperationSpec& spec, const Attributes& attributes) {
  const std::string_view name = attributes.string(SAILFIN_OPERATION_NAME);
  return name.empty() ? std::string{spec.name} : text("{} {:?}", spec.name, name);
}

std::shared_ptr<const Operation> Operation::make(const OperationSpec& spec, Attributes attributes,
                                                 Ports ports) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const PortSpec& port = spec.ports[i];
    const std::optional<Tensor>& tensor = ports[i];
    if (!tensor) {
      if (port.is_required()) reject("{} is not set", port.name);
      continue;
    }
    check_size(*tensor, port.name);
    if (tensor->on_host && !port.may_be_on_host) {
      reject("{} cannot be on the host", port.name);
    } else if (tensor->opaque && !port.may_be_opaque) {
      reject("{} cannot have the opaque layout of packed weights", port.name);
    } else if (!port.is_output()) {
      if (tensor->inferred) reject("{} is an input, so it needs a type and extents", port.name);
    } else if (!tensor->inferred && tensor->may_overlap_itself()) {
      reject("{} is written, but its strides {} make elements of {} overlap", port.name,
             list_text(tensor->strides), list_text(tensor->extents));
    }
  }
  return spec.check(Operation{spec, std::move(attributes), std::move(ports)});
}

const Tensor& Operation::tensor(std::size_t port) const {
  const std::optional<Tensor>& tensor = ports_[port];
  if (!tensor) fail(Status::internal_error, "{} has no {}", spec_->name, spec_->ports[port].name);
  return *tensor;
}

bool Operation::writes_nothing() const {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (writes(i) && tensor(i).elements() > 0) return false;
  }
  return true;
}

bool Operation::reads_opaque_layout() const {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (has(i) && tensor(i).opaque && !writes(i)) return true;
  }
  return false;
}

DType Operation::compute_type() const {
  const auto is_f64 = [](const auto& tensor) { return tensor && tensor->type == DType::f64; };
  return std::ranges::any_of(ports_, is_f64) ? DType::f64 : DType::f32;
}

void Operation::make_opaque(std::size_t port, OpaqueLayout layout) {
  if (std::optional<Tensor>& tensor = ports_[port]) tensor->opaque = layout;
}

std::string Operation::describe() const {
  std::string result = std::string{spec_->name} + attributes_.describe();
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (!has(i)) continue;
    result += text(" {}={}{}/{}", spec_->ports[i].name, name(tensor(i).type),
                   list_text(tensor(i).extents),
                   tensor(i).opaque ? "opaque" : list_text(tensor(i).strides));
  }
  return result;
}

void Operation::expect(std::size_t port, DType type, const Dims& extents, const Tensor& like) {
  std::optional<Tensor>& tensor = ports_[port];
  if (!tensor) return;
  const std::string_view port_name = spec_->ports[port].name;
  if (tensor->inferred) {
    tensor->inferred = false;
    tensor->type = type;
    tensor->extents = extents;
    tensor->strides = like.strides_like(extents);
    tensor->check();
    check_size(*tensor, port_name);
  } else if (tensor->type != type) {
    reject("{} has type {}; expected {}", port_name, name(tensor->type), name(type));
  } else if (tensor->extents != extents) {
    reject("{} has extents {}; expected {}", port_name, list_text(tensor->extents),
           list_text(extents));
  }
}

void Operation::expect_extents(std::size_t port, DType default_type, const Dims& extents,
                               const Tensor& like) {
  if (has(port))
    expect(port, tensor(port).inferred ? default_type : tensor(port).type, extents, like);
}

void Operation::expect_floating() const {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (!has(i) || is_floating(tensor(i).type)) continue;
    reject("{} has type {}; expected f16, bf16, f32 or f64", spec_->ports[i].name,
           name(tensor(i).type));
  }
}

Axes Operation::listed_axes(sailfin_attribute id, std::size_t port) const {
  const std::size_t rank = tensor(port).rank();
  const Dims* given = attributes_.dims(id);
  Axes axes;
  for (std::size_t i = 0; i < (given != nullptr ? given->size() : rank); ++i) {
    const std::size_t axis = given != nullptr ? static_cast<std::size_t>((*given)[i]) : i;
    if (axis >= rank || std::ranges::count(axes, axis) > 0) {
      reject("{} is {}; expected distinct axes among the {} of {}, counted from 0",
             attributes_.spec(id)->name, list_text(*given), rank, spec_->ports[port].name);
    }
    axes.push_back(axis);
  }
  return axes;
}

void Operation::forbid(std::initializer_list<sailfin_attribute> ids,
                       std::string_view context) const {
  for (const sailfin_attribute id : ids) {
    if (attributes_.has(id)) reject("{} does not apply to {}", attributes_.spec(id)->name, context);
  }
}

}  // namespace sailfin::impl
