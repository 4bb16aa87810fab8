#include "builder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "sailfin/pointwise.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

template <class T>
T first_of(const std::string& bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

double from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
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

void Builder::add(const Node& node, Lower lower) {
  node_ = &node;
  try {
    lower(*this, node);
  } catch (const Error& error) {
    throw Error{error.status(), node.label() + ": " + error.what()};
  }
}

Result Builder::finish(const std::string& name, bool is_aligned) {
  const Dims& shape = values_.at(name).shape;
  if (count_of(shape) == 0) return {std::nullopt, shape};
  Tensor value = values_.at(name).tensor;
  const TensorDesc desc = value.desc();
  const auto is_it = [&](const auto& source) { return source.tensor.uid() == value.uid(); };
  const bool is_bound = std::ranges::any_of(sources.given, is_it) ||
                        std::ranges::count(output_uids_, value.uid()) > 0;
  if (is_floating(desc.type) && (is_bound || !is_row_major(desc) || !is_aligned))
    value = cast(graph, value, {desc.type, desc.extents, {}, is_aligned ? 16 : size_of(desc.type)});
  output_uids_.push_back(value.uid());
  return {graph.output(value).uid(), shape};
}

std::size_t Builder::argument_of(std::size_t i) const {
  const auto found = std::ranges::find(names_, node_->inputs.at(i).name);
  if (found == names_.end()) reject("input {} is not an input of its region", i);
  return static_cast<std::size_t>(found - names_.begin());
}

Tensor Builder::bind(std::size_t argument, TensorDesc desc) {
  if (!arguments_[argument].is_aligned) desc.alignment = size_of(desc.type);
  sources.given.push_back({graph.input(shortened(names_[argument]), desc), argument});
  return sources.given.back().tensor;
}

Dims Builder::shape(std::size_t i) const {
  if (!node_->reads(i)) reject("input {} is missing", i);
  const auto found = values_.find(node_->inputs[i].name);
  return found != values_.end() ? found->second.shape : arguments_[argument_of(i)].extents;
}

Tensor Builder::input(std::size_t i) {
  const Dims given = shape(i);
  const std::string& name = node_->inputs[i].name;
  if (const auto found = values_.find(name); found != values_.end()) return found->second.tensor;
  Tensor tensor = input_as(i, extents_for(given));
  values_.emplace(name, Value{tensor, given});
  return tensor;
}

std::optional<Tensor> Builder::optional_input(std::size_t i) {
  return node_->reads(i) ? std::optional{input(i)} : std::nullopt;
}

void Builder::set_output(std::size_t i, const Tensor& tensor, const Dims& shape) {
  if (node_->writes(i))
    values_.emplace(node_->outputs[i].name, Value{reshaped(tensor, shape), shape});
}

Tensor Builder::input_as(std::size_t i, const Dims& extents) {
  const std::size_t argument = argument_of(i);
  return bind(argument, {arguments_[argument].type, extents});
}

Tensor Builder::transposed_input(std::size_t i) {
  const std::size_t argument = argument_of(i);
  TensorDesc desc =
      TensorDesc::channels_first(arguments_[argument].type, arguments_[argument].extents);
  std::ranges::reverse(desc.extents);
  std::ranges::reverse(desc.strides);
  return bind(argument, desc);
}

Dims Builder::integers(std::size_t i) const {
  if (!node_->reads(i)) return {};
  const Argument& argument = arguments_[argument_of(i)];
  if (argument.type != DType::i64 || argument.extents.size() > 1) {
    reject("input {} is {} {}; expected a list of int64", i, name(argument.type), argument.extents);
  }
  Dims values(argument.bytes.size() / sizeof(std::int64_t));
  std::ranges::copy(argument.bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

std::optional<double> Builder::scalar(std::size_t i) const {
  if (!node_->reads(i)) return std::nullopt;
  const auto& [type, extents, is_aligned, bytes] = arguments_[argument_of(i)];
  if (std::ssize(bytes) != size_of(type))
    reject("input {} has shape {}; expected one element", i, extents);
  switch (type) {
    case DType::f16:
      return from_half(first_of<std::uint16_t>(bytes));
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{first_of<std::uint16_t>(bytes)} << 16);
    case DType::f32:
      return first_of<float>(bytes);
    case DType::f64:
      return first_of<double>(bytes);
    default:
      return bytes.find_first_not_of('\0') == std::string::npos ? 0 : 1;
  }
}

Tensor Builder::number(double value, DType like, const Dims& extents) {
  const TensorDesc desc{like == DType::f64 ? like : DType::f32, extents, Dims(extents.size())};
  sources.numbers.push_back({graph.input("number", desc), value});
  return sources.numbers.back().tensor;
}

Tensor Builder::filled(double value, DType type, const Dims& shape) {
  const TensorDesc desc{type, extents_for(shape)};
  if (desc.elements() > 0) return cast(graph, number(value, type, desc.extents), desc);
  sources.numbers.push_back({graph.input("empty", desc), value});
  return sources.numbers.back().tensor;
}

Tensor Builder::noise() {
  Tensor seed = graph.input("seed", {DType::i64, {2}, {}, alignof(Seed), true});
  sources.noises.push_back({seed.uid(), node_});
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

Tensor Builder::scaled(const Tensor& x, double factor) {
  const TensorDesc desc = x.desc();
  return multiply(graph, x, number(factor, desc.type), desc.packed());
}

}  // namespace sailfin::onnx
