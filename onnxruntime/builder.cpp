#include "builder.hpp"

#include "operators/operators.hpp"
#include "sailfin/dropout.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/pointwise.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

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
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Outline::Input& input = outline.inputs[i];
    if (!input.is_read_on_host) continue;
    arrays_.try_emplace(
        input.name, Array::from(input.type, arguments[i].extents, arguments[i].bytes), input.type);
  }
  try {
    for (const Node& node : outline.nodes) {
      node_ = &node;
      node.is_on_host ? find_evaluation(node.type)(*this, node) : node.op->lower(*this, node);
    }
  } catch (const Error& error) {
    throw Error{error.status(), node_->label() + ": " + error.what()};
  }
}

Result Builder::finish(const std::string& name, bool is_aligned) {
  if (const auto known = arrays_.find(name); known != arrays_.end()) {
    const auto& [array, type] = known->second;
    if (array.values.empty()) return {std::nullopt, array.shape};
    return {std::nullopt, array.shape, add_literal(array.bytes(type))};
  }
  const auto& [made, shape, is_bool, view] = values_.at(name);
  if (count_of(shape) == 0) return {std::nullopt, shape};
  // Any other integers are made where they can stay, since a GPU could not copy them. Only
  // QuantizeLinear, which passes bytes on, can have made them an output already.
  const auto quantizes = [&](const Node& node) {
    return node.type == "QuantizeLinear" && node.outputs[0].name == name;
  };
  if (!is_floating(made.desc().type) && std::ranges::none_of(outline_.nodes, quantizes) &&
      output_uids_.insert(made.uid()).second)
    return {graph.output(made).uid(), shape};
  if (is_bool) return {graph.output(to_bools(made)).uid(), shape};
  Tensor value = view ? *view : reshaped(made, shape);
  const TensorDesc desc = value.desc();
  const bool is_bound = given.contains(value.uid()) || literals.contains(value.uid()) ||
                        output_uids_.contains(value.uid());
  const TensorDesc wanted{desc.type, desc.extents, {}, is_aligned ? alignment : size_of(desc.type)};
  if (is_bound || !is_row_major(desc) || !is_aligned) value = cast(graph, value, wanted);
  output_uids_.insert(value.uid());
  return {graph.output(value).uid(), shape};
}

const Port& Builder::port(std::size_t i) const {
  if (!node_->reads(i)) reject("input {} is missing", i);
  return node_->inputs[i];
}

std::size_t Builder::argument_of(const std::string& name) const {
  const auto found = outline_.input_numbers.find(name);
  if (found == outline_.input_numbers.end()) reject("\"{}\" is not an input of its region", name);
  return found->second;
}

Dims Builder::shape(std::size_t i) const {
  const std::string& name = port(i).name;
  if (const auto found = values_.find(name); found != values_.end()) return found->second.shape;
  return arrays_.contains(name) ? array(i).shape : arguments_[argument_of(name)].extents;
}

Tensor Builder::input(const Port& port) {
  Value& value = value_of(port);
  if (!value.view) value.view = reshaped(value.tensor, value.shape);
  return *value.view;
}

Builder::Value& Builder::value_of(const Port& port) {
  if (!values_.contains(port.name) && port.producer) {
    const Array& known = arrays_.at(port.name).first;
    const TensorDesc desc{port.held_type(), extents_for(known.shape)};
    values_.emplace(port.name, Value{literal(known, desc), known.shape});
  } else if (!values_.contains(port.name)) {
    const Dims& own = arguments_[argument_of(port.name)].extents;
    values_.emplace(port.name, Value{given_as(port, extents_for(own)), own});
  }
  Value& value = values_.at(port.name);
  if (port.is_bool && value.tensor.desc().type == DType::u8)
    value.tensor = from_bools(value.tensor);
  return value;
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
  const Tensor held =
      is_floating(tensor.desc().type) ? converted(tensor, port.held_type()) : tensor;
  values_.emplace(port.name, Value{held, shape, port.is_bool});
}

void Builder::set_output(std::size_t i, Array array) {
  if (!node_->writes(i)) return;
  const Port& port = node_->outputs[i];
  for (Number& value : array.values) value = port.is_bool && value != 0 ? 1 : value;
  const DType type = port.type.value();
  arrays_.try_emplace(port.name, Array::from(type, array.shape, array.bytes(type)), type);
}

void Builder::pass_on(const Dims& shape) {
  node_->is_on_host ? set_output(0, Array{shape, array(0).values})
                    : set_output(0, unshaped(0), shape);
}

std::optional<double> Builder::number(const Port& port) const {
  const auto found = arrays_.find(port.name);
  if (found == arrays_.end() || found->second.first.values.size() != 1) return std::nullopt;
  return static_cast<double>(found->second.first.values[0]);
}

Tensor Builder::given_as(const Port& port, const Dims& extents) {
  const std::size_t argument = argument_of(port.name);
  const Outline::Input& input = outline_.inputs[argument];
  const std::int64_t multiple = arguments_[argument].is_aligned ? alignment : size_of(input.type);
  Tensor tensor = graph.input(shortened(input.name), {input.type, extents, {}, multiple});
  given.emplace(tensor.uid(), argument);
  return tensor;
}

const Array& Builder::array(std::size_t i) const { return arrays_.at(port(i).name).first; }

Dims Builder::integers(std::size_t i) const {
  if (!node_->reads(i)) return {};
  const DType type = port(i).type.value();
  if ((type != DType::i64 && type != DType::i32) || shape(i).size() > 1)
    reject("input {} is {} {}; expected a list of integers", i, name(type), shape(i));
  return array(i).integers();
}

std::vector<double> Builder::reals(std::size_t i) const {
  if (!node_->reads(i)) return {};
  return {array(i).values.begin(), array(i).values.end()};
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

Literal Builder::add_literal(const std::string& bytes) {
  const Literal place{literal_bytes.size(), bytes.size()};
  literal_bytes += bytes;
  literal_bytes.resize((literal_bytes.size() / alignment + 1) * alignment);
  return place;
}

Tensor Builder::literal(const Array& array, const TensorDesc& desc) {
  Tensor tensor = graph.input("literal", desc);
  literals.emplace(tensor.uid(), add_literal(array.bytes(desc.type)));
  return tensor;
}

Tensor Builder::filled(DType type, const Dims& shape, Number value) {
  const Dims extents = extents_for(shape);
  return literal({{}, {value}}, {type, extents, Dims(extents.size())});
}

// A GPU's casts take no integers, but dropout reads a mask of bytes, and max pooling writes
// each winner's tap as one.

Tensor Builder::from_bools(const Tensor& bytes) {
  const TensorDesc desc{DType::f16, bytes.desc().extents};
  const Dropout doubling{.p = 0.5, .source = NoiseKind::mask_bytes};
  return dropout(graph, filled(desc.type, desc.extents, 0.5), bytes, doubling, {.y = desc}).y;
}

Tensor Builder::to_bools(const Tensor& x) {
  const Dims row{1, 1, 1, x.desc().elements()};
  const Tensor below_zeros = pad(graph, reshaped(x, row), {{0, 0, 1, 0}, {0, 0, 0, 0}});
  return pool(graph, below_zeros, {.window = {2, 1}, .indices = IndexKind::compact},
              {.indices = uncopied(DType::u8, row)})
      .indices.value();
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
