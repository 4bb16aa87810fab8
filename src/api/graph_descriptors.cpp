#include "api/graph_descriptors.hpp"

#include <array>

#include "core/drawing.hpp"
#include "ops/graph_json.hpp"

namespace sailfin::impl {
namespace {

constexpr auto tensor_table = std::to_array<AttributeSpec>({
    {SAILFIN_TENSOR_UID, "uid", ValueForm::integer},
    {SAILFIN_TENSOR_NAME, "name", ValueForm::text},
    {SAILFIN_TENSOR_TYPE, "type", ValueForm::choice, detail::type_names},
    {SAILFIN_TENSOR_EXTENTS, "extents", ValueForm::dims},
    {SAILFIN_TENSOR_STRIDES, "strides", ValueForm::dims},
    {SAILFIN_TENSOR_ALIGNMENT, "alignment", ValueForm::integer},
    {SAILFIN_TENSOR_ON_HOST, "on_host", ValueForm::flag},
    {SAILFIN_TENSOR_OPAQUE_LAYOUT, "opaque layout", ValueForm::dims},
});

OpaqueLayout opaque_layout(const Dims* values) {
  if (values == nullptr || values->empty()) return {};
  if (values->size() != 2 || (*values)[0] < 1 || (*values)[1] < 1) {
    reject("opaque layout is {}; expected the format and size that packing reported",
           list_text(*values));
  }
  return {(*values)[0], (*values)[1]};
}

}  // namespace

TensorDescriptor::TensorDescriptor() : Descriptor{tensor_table} {}

Link TensorDescriptor::finalized(const Tensor& tensor) {
  auto descriptor = std::make_shared<TensorDescriptor>();
  descriptor->tensor_ = tensor;
  descriptor->given_whole_ = true;
  descriptor->finalize();
  return descriptor;
}

std::string TensorDescriptor::label() const {
  const std::string_view name = attributes().string(SAILFIN_TENSOR_NAME);
  return name.empty() ? "tensor" : text("tensor {:?}", name);
}

void TensorDescriptor::freeze() {
  if (given_whole_) return;
  const auto uid = attributes().integer(SAILFIN_TENSOR_UID);
  const Dims* extents = attributes().dims(SAILFIN_TENSOR_EXTENTS);
  const Dims* strides = attributes().dims(SAILFIN_TENSOR_STRIDES);
  const bool has_type = attributes().has(SAILFIN_TENSOR_TYPE);
  if (!uid) reject("uid is not set");
  Tensor tensor{
      .uid = *uid,
      .name = std::string{attributes().string(SAILFIN_TENSOR_NAME)},
      .alignment = attributes().integer(SAILFIN_TENSOR_ALIGNMENT).value_or(default_alignment),
      .on_host = attributes().flag(SAILFIN_TENSOR_ON_HOST),
      .inferred = extents == nullptr && strides == nullptr && !has_type};
  if (!tensor.inferred) {
    if (!has_type) reject("type is not set");
    if (extents == nullptr) reject("extents are not set");
    tensor.type = attributes().choice<DType>(SAILFIN_TENSOR_TYPE);
    tensor.extents = *extents;
    tensor.strides = strides != nullptr ? *strides : row_major_strides(*extents);
    tensor.opaque = opaque_layout(attributes().dims(SAILFIN_TENSOR_OPAQUE_LAYOUT));
    tensor.check();
  }
  tensor_ = std::move(tensor);
}

Reply TensorDescriptor::report(sailfin_attribute id) const {
  switch (id) {
    case SAILFIN_TENSOR_UID:
      return integer_reply(tensor_.uid);
    case SAILFIN_TENSOR_NAME:
      return tensor_.name;
    case SAILFIN_TENSOR_TYPE:
      return tensor_.inferred ? dims_reply({}) : integer_reply(tensor_.type);
    case SAILFIN_TENSOR_EXTENTS:
      return dims_reply(tensor_.extents);
    case SAILFIN_TENSOR_STRIDES:
      return dims_reply(tensor_.strides);
    case SAILFIN_TENSOR_ALIGNMENT:
      return integer_reply(tensor_.alignment);
    case SAILFIN_TENSOR_ON_HOST:
      return integer_reply(tensor_.on_host);
    case SAILFIN_TENSOR_OPAQUE_LAYOUT:
      return dims_reply(tensor_.opaque ? Dims{tensor_.opaque.format, tensor_.opaque.bytes}
                                       : Dims{});
    default:
      return Descriptor::report(id);
  }
}

OperationDescriptor::OperationDescriptor(const OperationSpec& spec)
    : Descriptor{spec.attributes}, spec_{&spec}, ports_(spec.ports.size()) {}

OperationDescriptor::OperationDescriptor(std::shared_ptr<const Operation> checked)
    : Descriptor{checked->attributes()}, spec_{&checked->spec()}, operation_{std::move(checked)} {}

std::string OperationDescriptor::label() const { return operation_label(*spec_, attributes()); }

std::optional<std::size_t> OperationDescriptor::find_port(sailfin_attribute id) const {
  for (std::size_t i = 0; i < spec_->ports.size(); ++i) {
    if (spec_->ports[i].id == id && spec_->ports[i].use != PortUse::absent) return i;
  }
  return std::nullopt;
}

void OperationDescriptor::set_other(const Setting& setting) {
  const auto port = find_port(setting.id);
  if (!port) return Descriptor::set_other(setting);
  const std::string_view name = spec_->ports[*port].name;
  ports_[*port] = setting.link(name)->as<TensorDescriptor>(name).tensor();
}

void OperationDescriptor::freeze() {
  if (!operation_) operation_ = Operation::make(*spec_, attributes(), ports_);
}

Reply OperationDescriptor::report(sailfin_attribute id) const {
  const auto port = find_port(id);
  if (!port) return Descriptor::report(id);
  if (!operation_->has(*port)) return std::vector<Link>{};
  return std::vector{TensorDescriptor::finalized(operation_->tensor(*port))};
}

Link GraphDescriptor::finalized(std::shared_ptr<const Graph> graph) {
  auto descriptor = std::make_shared<GraphDescriptor>();
  descriptor->take(std::move(graph));
  descriptor->finalize();
  return descriptor;
}

void GraphDescriptor::take(std::shared_ptr<const Graph> graph) {
  std::vector<Link> operations;
  for (const auto& operation : graph->operations())
    operations.emplace_back(std::make_shared<OperationDescriptor>(operation))->finalize();
  virtual_uids_ = graph->virtual_uids();
  operations_ = std::move(operations);
  graph_ = std::move(graph);
}

void GraphDescriptor::set_other(const Setting& setting) {
  if (setting.id == SAILFIN_GRAPH_OPERATIONS) {
    std::vector<Link> links = setting.links("operations");
    for (const Link& link : links) static_cast<void>(link->as<OperationDescriptor>("each node"));
    operations_ = std::move(links);
  } else if (setting.id == SAILFIN_GRAPH_VIRTUAL_UIDS) {
    virtual_uids_ = setting.uids("virtual uids");
  } else if (setting.id == SAILFIN_GRAPH_JSON) {
    expect_value_type("json", setting.type, SAILFIN_TEXT);
    setting.expect_at_most(max_json_bytes, "json");
    const auto* characters = static_cast<const char*>(setting.values);
    json_ = std::string(characters, characters + setting.count);
  } else {
    Descriptor::set_other(setting);
  }
}

void GraphDescriptor::freeze() {
  if (json_) {
    if (!operations_.empty() || !virtual_uids_.empty())
      reject("it takes JSON or operations, not both");
    take(from_json(*json_));
    json_.reset();
  }
  if (graph_) return;
  std::vector<std::shared_ptr<const Operation>> operations;
  operations.reserve(operations_.size());
  for (const Link& link : operations_) {
    operations.push_back(static_cast<const OperationDescriptor&>(*link).operation());
  }
  graph_ = std::make_shared<Graph>(std::move(operations), virtual_uids_);
}

std::vector<Link> GraphDescriptor::bound_tensors(bool written) const {
  std::vector<Link> tensors;
  for (const Graph::Edge& edge : graph_->edges()) {
    if (!edge.is_virtual && edge.is_written == written)
      tensors.push_back(TensorDescriptor::finalized(*edge.tensor));
  }
  return tensors;
}

Reply GraphDescriptor::report(sailfin_attribute id) const {
  switch (id) {
    case SAILFIN_GRAPH_OPERATIONS:
      return operations_;
    case SAILFIN_GRAPH_VIRTUAL_UIDS:
      return virtual_uids_;
    case SAILFIN_GRAPH_JSON: {
      const std::lock_guard lock{written_mutex_};
      if (written_json_.empty()) written_json_ = to_json(*graph_, JsonStyle::line_each);
      return written_json_;
    }
    case SAILFIN_GRAPH_INPUTS:
      return bound_tensors(false);
    case SAILFIN_GRAPH_OUTPUTS:
      return bound_tensors(true);
    case SAILFIN_GRAPH_DRAWING:
      return draw(*graph_);
    case SAILFIN_GRAPH_FREE_UID:
      return integer_reply(checked_add(graph_->edges().back().tensor->uid, 1, "the next uid"));
    default:
      return Descriptor::report(id);
  }
}

}  // namespace sailfin::impl
