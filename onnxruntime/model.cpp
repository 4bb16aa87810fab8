#include "model.hpp"

#include <algorithm>
#include <unordered_map>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

Port read_port(Ort::ConstValueInfo value) {
  if (value == nullptr) return {};
  Port port{value.GetName()};
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status{Ort::GetApi().GetValueInfoTypeInfo(value, &known)};
  if (!status.IsOK() || known == nullptr) return port;
  if (const Ort::ConstTypeInfo info{known}; info.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = info.GetTensorTypeAndShapeInfo();
    port.type = type_of(tensor.GetElementType());
    if (tensor.HasShape()) port.shape = tensor.GetShape();
  }
  return port;
}

template <class T>
T read_value(Ort::ConstOpAttr attribute) {
  T value{};
  if constexpr (std::is_same_v<T, Dims>) {
    Ort::ThrowOnError(attribute.GetValueArray(value));
  } else {
    Ort::ThrowOnError(attribute.GetValue(value));
  }
  return value;
}

std::optional<Node::Attribute> read_attribute(Ort::ConstOpAttr attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status{Ort::GetApi().OpAttr_GetType(attribute, &type)}.IsOK()) return std::nullopt;
  switch (type) {
    case ORT_OP_ATTR_INT:
      return read_value<std::int64_t>(attribute);
    case ORT_OP_ATTR_INTS:
      return read_value<Dims>(attribute);
    case ORT_OP_ATTR_FLOAT:
      return read_value<float>(attribute);
    case ORT_OP_ATTR_STRING:
      return read_value<std::string>(attribute);
    default:
      return std::nullopt;
  }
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
  for (std::vector<Port>* ports : {&read.inputs, &read.outputs}) {
    while (!ports->empty() && ports->back().name.empty()) ports->pop_back();
  }
  if (read.name.empty() && !read.outputs.empty()) read.name = read.outputs[0].name;
  read.name = shortened(std::move(read.name));
  if (find_operator(read) == nullptr) return read;
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (auto value = read_attribute(attribute))
      read.attributes.emplace(attribute.GetName(), std::move(*value));
  }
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
    outline.nodes.push_back(read_node(node));
    const std::vector<Ort::ConstValueInfo> values = node.GetInputs();
    for (std::size_t i = 0; i < outline.nodes.back().inputs.size(); ++i) {
      const Port& port = outline.nodes.back().inputs[i];
      const auto found = std::ranges::find(outline.input_names, port.name);
      if (found == outline.input_names.end()) continue;
      Outline::Input& input =
          outline.inputs[static_cast<std::size_t>(found - outline.input_names.begin())];
      input.type = port.type.value_or(DType::f32);
      input.is_constant = values[i].IsConstantInitializer();
      input.is_read_on_host |= reading(outline.nodes.back(), i) == Reading::values;
    }
  }
  return outline;
}

}  // namespace sailfin::onnx
