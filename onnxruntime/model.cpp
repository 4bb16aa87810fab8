#include "model.hpp"

#include <algorithm>
#include <unordered_map>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

Port port_of(std::string name, const OrtTypeInfo* known) {
  Port port{std::move(name)};
  if (const Ort::ConstTypeInfo info{known};
      known != nullptr && info.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = info.GetTensorTypeAndShapeInfo();
    port.type = type_of(tensor.GetElementType());
    if (tensor.HasShape()) port.shape = tensor.GetShape();
  }
  return port;
}

Port read_port(Ort::ConstValueInfo value) {
  if (value == nullptr) return {};
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status{Ort::GetApi().GetValueInfoTypeInfo(value, &known)};
  return port_of(value.GetName(), status.IsOK() ? known : nullptr);
}

/// `read(name, value)` fills a value of the attribute's type, and says whether the node has it.
void read_attributes(Node& node, const auto& read) {
  const auto read_all = [&](const auto& names, auto value) {
    for (const char* name : names) {
      if (read(name, value)) node.attributes.emplace(name, value);
    }
  };
  read_all(integer_attributes, std::int64_t{});
  read_all(real_attributes, float{});
  read_all(text_attributes, std::string{});
  read_all(list_attributes, Dims{});
}

void tidy(Node& node) {
  for (std::vector<Port>* ports : {&node.inputs, &node.outputs}) {
    while (!ports->empty() && ports->back().name.empty()) ports->pop_back();
  }
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0].name;
  node.name = shortened(std::move(node.name));
}

/// Notes how the node takes that input of its own, which is the outline's too.
void note_reading(Outline::Input& input, const Node& node, std::size_t i, bool is_constant) {
  input.type = node.inputs[i].type.value_or(DType::f32);
  input.is_constant = is_constant;
  input.is_read_on_host |= reading(node, i) == Reading::values;
}

bool read_attribute(Ort::ConstOpAttr attribute, Dims& value) {
  return attribute.GetValueArray(value).IsOK();
}
bool read_attribute(Ort::ConstOpAttr attribute, auto& value) {
  return attribute.GetValue(value).IsOK();
}

bool read_attribute(Ort::ConstKernelInfo kernel, const char* name, std::int64_t& value) {
  return Ort::Status{Ort::GetApi().KernelInfoGetAttribute_int64(kernel, name, &value)}.IsOK();
}
bool read_attribute(Ort::ConstKernelInfo kernel, const char* name, float& value) {
  return Ort::Status{Ort::GetApi().KernelInfoGetAttribute_float(kernel, name, &value)}.IsOK();
}
bool read_attribute(Ort::ConstKernelInfo kernel, const char* name, std::string& value) {
  std::size_t size = 0;
  const Ort::Status status{
      Ort::GetApi().KernelInfoGetAttribute_string(kernel, name, nullptr, &size)};
  if (status.IsOK()) value = kernel.GetAttribute<std::string>(name);
  return status.IsOK();
}
bool read_attribute(Ort::ConstKernelInfo kernel, const char* name, Dims& value) {
  std::size_t size = 0;
  const Ort::Status status{
      Ort::GetApi().KernelInfoGetAttributeArray_int64(kernel, name, nullptr, &size)};
  if (status.IsOK()) value = kernel.GetAttributes<std::int64_t>(name);
  return status.IsOK();
}

std::vector<Ort::ConstValueInfo> all_inputs(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(inputs));
  return inputs;
}

}  // namespace

std::optional<DType> type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      return DType::f16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16:
      return DType::bf16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return DType::f32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE:
      return DType::f64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8:
      return DType::i8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
      return DType::u8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      return DType::i32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return DType::i64;
    default:
      return std::nullopt;
  }
}

Node read_node(Ort::ConstNode node) {
  Node read{node.GetOperatorType(), node.GetName(), node.GetSinceVersion()};
  if (const std::string domain = node.GetDomain(); !domain.empty() && domain != "ai.onnx")
    read.type = domain + "." + read.type;
  std::ranges::transform(all_inputs(node), std::back_inserter(read.inputs), read_port);
  std::ranges::transform(node.GetOutputs(), std::back_inserter(read.outputs), read_port);
  tidy(read);
  if (find_operator(read) == nullptr) return read;
  std::map<std::string, Ort::ConstOpAttr, std::less<>> attributes;
  for (const Ort::ConstOpAttr& each : node.GetAttributes())
    attributes.emplace(each.GetName(), each);
  read_attributes(read, [&](std::string_view name, auto& value) {
    const auto found = attributes.find(name);
    return found != attributes.end() && read_attribute(found->second, value);
  });
  return read;
}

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

Outline read_outline(Ort::ConstGraph graph, Ort::ConstNode fused) {
  Outline outline;
  for (const Ort::ConstValueInfo& input : fused.GetInputs())
    outline.input_names.push_back(input.GetName());
  for (const Ort::ConstValueInfo& output : fused.GetOutputs())
    outline.output_names.push_back(output.GetName());
  outline.inputs.resize(outline.input_names.size());

  for (const Ort::ConstNode& node : sorted_nodes(graph)) {
    const Node& read = outline.nodes.emplace_back(read_node(node));
    const std::vector<Ort::ConstValueInfo> values = node.GetInputs();
    for (std::size_t i = 0; i < read.inputs.size(); ++i) {
      const auto found = std::ranges::find(outline.input_names, read.inputs[i].name);
      if (found == outline.input_names.end()) continue;
      note_reading(outline.inputs[static_cast<std::size_t>(found - outline.input_names.begin())],
                   read, i, values[i].IsConstantInitializer());
    }
  }
  return outline;
}

Outline read_outline(Ort::ConstKernelInfo kernel) {
  Node node{kernel.GetOperatorType(), kernel.GetNodeName(), kernel.GetOperatorSinceVersion()};
  for (std::size_t i = 0; i < kernel.GetInputCount(); ++i) {
    const std::string name = kernel.GetInputName(i);
    node.inputs.push_back(name.empty() ? Port{} : port_of(name, kernel.GetInputTypeInfo(i)));
  }
  for (std::size_t i = 0; i < kernel.GetOutputCount(); ++i) {
    const std::string name = kernel.GetOutputName(i);
    node.outputs.push_back(name.empty() ? Port{} : port_of(name, kernel.GetOutputTypeInfo(i)));
  }
  tidy(node);
  read_attributes(
      node, [&](const char* name, auto& value) { return read_attribute(kernel, name, value); });

  Outline outline;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    int is_constant = 1;
    if (node.reads(i)) kernel.GetTensorConstantInput(i, &is_constant);
    outline.input_names.push_back(node.inputs[i].name);
    note_reading(outline.inputs.emplace_back(), node, i, is_constant != 0);
  }
  for (const Port& port : node.outputs) outline.output_names.push_back(port.name);
  outline.nodes.push_back(std::move(node));
  return outline;
}

}  // namespace sailfin::onnx
