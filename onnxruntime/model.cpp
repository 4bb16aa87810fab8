#include "model.hpp"

#include <algorithm>
#include <unordered_map>

#include "initializers.hpp"
#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

std::optional<DType> type_of(ONNXTensorElementDataType type) {
  static const std::map<ONNXTensorElementDataType, DType> types{
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::f16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::bf16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::f32},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, DType::f64},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, DType::i8},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, DType::u8},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, DType::u8},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, DType::i32},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, DType::i64}};
  return types.contains(type) ? std::optional{types.at(type)} : std::nullopt;
}

Port port_of(std::string name, const OrtTypeInfo* known, bool is_constant = false) {
  Port port{.name = std::move(name), .is_constant = is_constant};
  if (const Ort::ConstTypeInfo info{known};
      known != nullptr && info.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = info.GetTensorTypeAndShapeInfo();
    port.type = type_of(tensor.GetElementType());
    port.is_bool = tensor.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
    if (tensor.HasShape()) port.shape = tensor.GetShape();
  }
  return port;
}

Port read_port(Ort::ConstValueInfo value) {
  if (value == nullptr) return {};
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status{Ort::GetApi().GetValueInfoTypeInfo(value, &known)};
  Port port =
      port_of(value.GetName(), status.IsOK() ? known : nullptr, value.IsConstantInitializer());
  if (Ort::ConstValue data; port.is_constant && size_of(port.type.value_or(DType::f32)) == 1 &&
                            port.shape && port.shape->size() <= 1 &&
                            value.GetInitializer(data).IsOK() && data != nullptr) {
    const std::string_view bytes{static_cast<const char*>(data.GetTensorRawData()),
                                 data.GetTensorSizeInBytes()};
    if (!bytes.empty() && bytes.find_first_not_of(bytes[0]) == std::string_view::npos)
      port.every_byte = bytes[0];
  }
  return port;
}

std::string bytes_of(const Ort::Value& tensor) {
  return {static_cast<const char*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes()};
}

std::optional<Node::Value> read_attribute(Ort::ConstNode node, const char* name) {
  Ort::ConstOpAttr attribute{nullptr};
  if (!node.GetAttributeByName(name, attribute).IsOK() || attribute == nullptr) return std::nullopt;
  const OrtOpAttrType type = attribute.GetType();
  if (std::int64_t value = 0; type == ORT_OP_ATTR_INT && attribute.GetValue(value).IsOK())
    return value;
  if (float value = 0; type == ORT_OP_ATTR_FLOAT && attribute.GetValue(value).IsOK()) return value;
  if (std::string value; type == ORT_OP_ATTR_STRING && attribute.GetValue(value).IsOK())
    return value;
  if (std::vector<float> value; type == ORT_OP_ATTR_FLOATS && attribute.GetValueArray(value).IsOK())
    return value;
  if (Ort::Value value;
      type == ORT_OP_ATTR_TENSOR && attribute.GetTensorAttributeAsOrtValue(value).IsOK())
    return bytes_of(value);
  if (Dims value; attribute.GetValueArray(value).IsOK()) return value;
  return std::nullopt;
}

/// A kernel can neither list its attributes nor ask for their types.
std::optional<Node::Value> read_attribute(Ort::ConstKernelInfo kernel, const char* name) {
  const OrtApi& api = Ort::GetApi();
  const auto gives = [&](auto get, auto... room) {
    return Ort::Status{get(kernel, name, room...)}.IsOK();
  };
  if (std::int64_t value = 0; gives(api.KernelInfoGetAttribute_int64, &value)) return value;
  if (float value = 0; gives(api.KernelInfoGetAttribute_float, &value)) return value;
  if (OrtValue* value = nullptr;
      gives(api.KernelInfoGetAttribute_tensor, Ort::AllocatorWithDefaultOptions{}, &value))
    return bytes_of(Ort::Value{value});
  std::size_t size = 0;
  if (gives(api.KernelInfoGetAttribute_string, nullptr, &size))
    return kernel.GetAttribute<std::string>(name);
  if (gives(api.KernelInfoGetAttributeArray_float, nullptr, &size) && size > 0)
    return kernel.GetAttributes<float>(name);
  if (gives(api.KernelInfoGetAttributeArray_int64, nullptr, &size))
    return kernel.GetAttributes<std::int64_t>(name);
  return std::nullopt;
}

/// Finishes a node that has its ports, from ONNX Runtime's node or kernel.
void complete(Node& node, auto theirs) {
  for (std::vector<Port>* ports : {&node.inputs, &node.outputs}) {
    while (!ports->empty() && ports->back().name.empty()) ports->pop_back();
  }
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0].name;
  node.name = shortened(std::move(node.name));
  node.op = find_operator(node.type);
  if (node.op == nullptr) return;
  for (const Attribute& each : node.op->attributes) {
    if (auto value = read_attribute(theirs, each.name)) node.attributes.emplace(each.name, *value);
  }
}

std::vector<Ort::ConstValueInfo> all_inputs(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(inputs));
  return inputs;
}

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &Ort::ConstValueInfo::GetName);
  return names;
}

}  // namespace

std::vector<Ort::ConstNode> sorted_nodes(Ort::ConstGraph graph) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  std::unordered_map<std::string, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Ort::ConstValueInfo& output : nodes[i].GetOutputs()) {
      if (output != nullptr) producers.emplace(output.GetName(), i);
    }
  }
  std::vector<std::vector<std::size_t>> consumers(nodes.size());
  std::vector<std::size_t> waits(nodes.size());
  std::vector<std::size_t> ready;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    for (const Ort::ConstValueInfo& input : all_inputs(nodes[i])) {
      const auto found = input == nullptr ? producers.end() : producers.find(input.GetName());
      if (found == producers.end()) continue;
      consumers[found->second].push_back(i);
      ++waits[i];
    }
    if (waits[i] == 0) ready.push_back(i);
  }
  // Depth first, so that a result is used while it is in cache.
  std::vector<Ort::ConstNode> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.back();
    ready.pop_back();
    sorted.push_back(nodes[next]);
    for (const std::size_t consumer : consumers[next]) {
      if (--waits[consumer] == 0) ready.push_back(consumer);
    }
  }
  return sorted;
}

std::vector<Node> read_nodes(std::span<const Ort::ConstNode> sorted) {
  std::vector<Node> nodes;
  std::unordered_map<std::string, std::size_t> producers;
  for (const Ort::ConstNode& theirs : sorted) {
    Node node{theirs.GetOperatorType(), theirs.GetName(), theirs.GetSinceVersion()};
    if (const std::string domain = theirs.GetDomain(); !domain.empty() && domain != "ai.onnx")
      node.type = domain + "." + node.type;
    std::ranges::transform(all_inputs(theirs), std::back_inserter(node.inputs), read_port);
    std::ranges::transform(theirs.GetOutputs(), std::back_inserter(node.outputs), read_port);
    complete(node, theirs);
    for (Port& input : node.inputs) {
      if (producers.contains(input.name)) input.producer = producers.at(input.name);
    }
    for (const Port& output : node.outputs) {
      if (!output.name.empty()) producers.emplace(output.name, nodes.size());
    }
    nodes.push_back(std::move(node));
  }
  return nodes;
}

Outline read_outline(Ort::ConstGraph graph, Ort::ConstNode fused) {
  const std::vector<Ort::ConstNode> sorted = sorted_nodes(graph);
  std::vector<std::string> inputs = names_of(fused.GetInputs());
  const std::set<std::string> given{inputs.begin(), inputs.end()};
  std::ranges::copy_if(names_of(constants_read_by(sorted)), std::back_inserter(inputs),
                       [&](const std::string& name) { return !given.contains(name); });
  return {read_nodes(sorted), inputs, names_of(fused.GetOutputs())};
}

Outline read_outline(Ort::ConstKernelInfo kernel) {
  Node node{kernel.GetOperatorType(), kernel.GetNodeName(), kernel.GetOperatorSinceVersion()};
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i < kernel.GetInputCount(); ++i) {
    const std::string& name = inputs.emplace_back(kernel.GetInputName(i));
    int is_constant = 0;
    if (!name.empty()) kernel.GetTensorConstantInput(i, &is_constant);
    node.inputs.push_back(
        name.empty() ? Port{} : port_of(name, kernel.GetInputTypeInfo(i), is_constant != 0));
  }
  std::vector<std::string> outputs;
  for (std::size_t i = 0; i < kernel.GetOutputCount(); ++i) {
    const std::string& name = outputs.emplace_back(kernel.GetOutputName(i));
    node.outputs.push_back(name.empty() ? Port{} : port_of(name, kernel.GetOutputTypeInfo(i)));
  }
  complete(node, kernel);
  return {{std::move(node)}, inputs, std::move(outputs)};
}

}  // namespace sailfin::onnx
