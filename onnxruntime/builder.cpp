#include "builder.hpp"

#include <cstring>

#include "operators/operators.hpp"
#include "ort.hpp"
#include "sailfin/pointwise.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

template <class T>
T first_of(std::string_view bytes) {
  T value{};
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

double first_number(DType type, std::string_view bytes) {
  if (type == DType::f16) return first_of<Ort::Float16_t>(bytes).ToFloat();
  if (type == DType::bf16) return first_of<Ort::BFloat16_t>(bytes).ToFloat();
  if (type == DType::f32) return first_of<float>(bytes);
  return type == DType::f64 ? first_of<double>(bytes) : first_of<std::uint8_t>(bytes);  // A bool.
}

Dims extents_for(const Dims& shape) {
  return shape.size() > most_axes ? Dims{count_of(shape)} : shape;
}

bool is_row_major(const TensorDesc& desc) {
  const Dims packed = TensorDesc::channels_first(desc.type, desc.extents).strides;
  for (std::size_t axis = 0; axis < packed.size(); ++axis) {
    if (desc.extents[axis] > 1 && desc.strides[axis] != packed[axis]) return false;
  }
  return true;
}

}  // namespace

Builder::Builder(const Outline& outline, std::span<const Argument> arguments)
    : outline_{outline}, arguments_{arguments} {
  try {
    for (const Node& node : outline.nodes) {
      node_ = &node;
      node.op->lower(*this, node);
    }
  } catch (const Error& error) {
    throw Error{error.status(), node_->label() + ": " + error.what()};
  }
}

Result Builder::finish(const std::string& name, bool is_aligned) {
  const auto& [made, shape, view] = values_.at(name);
  if (count_of(shape) == 0) return {std::nullopt, shape};
  Tensor value = view ? *view : reshaped(made, shape);
  const TensorDesc desc = value.desc();
  const bool is_bound = given.contains(value.uid()) || output_uids_.contains(value.uid());
  const TensorDesc wanted{desc.type, desc.extents, {}, is_aligned ? alignment : size_of(desc.type)};
  if (is_floating(desc.type) && (is_bound || !is_row_major(desc) || !is_aligned))
    value = cast(graph, value, wanted);
  output_uids_.insert(value.uid());
  return {graph.output(value).uid(), shape};
}

std::size_t Builder::argument_of(std::size_t i) const {
  const auto found = outline_.input_numbers.find(node_->inputs.at(i).name);
  if (found == outline_.input_numbers.end()) reject("input {} is not an input of its region", i);
  return found->second;
}

Dims Builder::shape(std::size_t i) const {
  if (!node_->reads(i)) reject("input {} is missing", i);
  const auto found = values_.find(node_->inputs[i].name);
  return found != values_.end() ? found->second.shape : arguments_[argument_of(i)].extents;
}

Tensor Builder::input(std::size_t i) {
  const Tensor made = unshaped(i);
  Value& value = values_.at(node_->inputs[i].name);
  if (!value.view) value.view = reshaped(made, value.shape);
  return *value.view;
}

Tensor Builder::unshaped(std::size_t i) {
  const Dims own = shape(i);
  const std::string& name = node_->inputs[i].name;
  if (!values_.contains(name)) values_.emplace(name, Value{input_as(i, extents_for(own)), own});
  return values_.at(name).tensor;
}

std::optional<Tensor> Builder::optional_input(std::size_t i) {
  return node_->reads(i) ? std::optional{input(i)} : std::nullopt;
}

Tensor Builder::wide_input(std::size_t i) {
  const Tensor x = input(i);
  return converted(x, wide_type(x.desc().type));
}

void Builder::set_output(std::size_t i, const Tensor& tensor, const Dims& shape) {
  if (!node_->writes(i)) return;
  const Port& port = node_->outputs[i];
  values_.emplace(port.name, Value{converted(tensor, port.type.value()), shape});
}

std::optional<double> Builder::number(std::size_t i) const {
  if (!outline_.input_numbers.contains(node_->inputs.at(i).name)) return std::nullopt;
  const DType type = outline_.inputs[argument_of(i)].type;
  const std::string& bytes = arguments_[argument_of(i)].bytes;
  if (std::ssize(bytes) != size_of(type)) return std::nullopt;
  return first_number(type, bytes);
}

Tensor Builder::input_as(std::size_t i, const Dims& extents) {
  const std::size_t argument = argument_of(i);
  const Outline::Input& input = outline_.inputs[argument];
  const std::int64_t multiple = arguments_[argument].is_aligned ? alignment : size_of(input.type);
  Tensor tensor = graph.input(shortened(input.name), {input.type, extents, {}, multiple});
  given.emplace(tensor.uid(), argument);
  return tensor;
}

Dims Builder::integers(std::size_t i) const {
  if (!node_->reads(i)) return {};
  const auto& [extents, is_aligned, bytes] = arguments_[argument_of(i)];
  const DType type = node_->inputs[i].type.value();
  if ((type != DType::i64 && type != DType::i32) || extents.size() > 1)
    reject("input {} is {} {}; expected a list of integers", i, name(type), extents);
  Dims values;
  for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(size_of(type)))
    values.push_back(type == DType::i64 ? first_of<std::int64_t>(rest)
                                        : first_of<std::int32_t>(rest));
  return values;
}

std::vector<double> Builder::reals(std::size_t i) const {
  if (!node_->reads(i)) return {};
  const DType type = node_->inputs[i].type.value();
  std::vector<double> values;
  for (std::string_view rest = arguments_[argument_of(i)].bytes; !rest.empty();
       rest.remove_prefix(size_of(type)))
    values.push_back(first_number(type, rest));
  return values;
}

std::optional<double> Builder::scalar(std::size_t i) const {
  if (!node_->reads(i)) return std::nullopt;
  if (count_of(shape(i)) != 1) reject("input {} has shape {}; expected one element", i, shape(i));
  return number(i);
}

Tensor Builder::zeros(DType type, const Dims& shape) {
  // They are sums of nothing, and a run need not bind an empty tensor.
  const std::int64_t count = count_of(shape);
  if (count == 0) return graph.input("empty", {type, extents_for(shape)});
  return reshaped(sum_to(graph, graph.input("empty", {type, {0, count}}), {type, {count}}), shape);
}

Tensor Builder::noise() {
  Tensor seed = graph.input("seed", {DType::i64, {2}, {}, alignof(Seed), true});
  seeds.emplace(seed.uid(), node_ - outline_.nodes.data());
  return seed;
}

Tensor Builder::reshaped(const Tensor& x, const Dims& shape) {
  const TensorDesc desc = x.desc();
  const Dims extents = extents_for(shape);
  return desc.extents == extents ? x : reshape(graph, x, {desc.type, extents});
}

Tensor Builder::converted(const Tensor& x, DType type) {
  return x.desc().type == type ? x : cast(graph, x, type);
}

}  // namespace sailfin::onnx
