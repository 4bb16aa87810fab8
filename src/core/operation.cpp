#include "core/operation.hpp"

namespace sailfin::impl {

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
    } else if (tensor->on_host && !port.may_be_on_host) {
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

void Operation::forbid(std::initializer_list<sailfin_attribute> ids,
                       std::string_view context) const {
  for (const sailfin_attribute id : ids) {
    if (attributes_.has(id)) reject("{} does not apply to {}", attributes_.spec(id)->name, context);
  }
}

}  // namespace sailfin::impl
