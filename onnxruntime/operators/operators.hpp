// The ONNX operators that sailfin runs. Each file of this folder has a table of its own.
#pragma once

#include <cfloat>

#include "builder.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin::onnx {

struct Attribute {
  const char* name;
  std::optional<double> Activation::* parameter = nullptr;  ///< The function's, that it sets.
  // A node whose number is beyond these, or NaN, stays with ONNX Runtime.
  double least = -FLT_MAX;
  double most = FLT_MAX;
};

/// A light operator is pointwise or only moves values, which ONNX Runtime does as fast by itself.
enum class Weight : std::uint8_t { light, heavy };

struct Operator {
  using Lower = void (*)(Builder&, const Node&);

  void lower(Builder& builder, const Node& node) const;

  std::string_view type;
  int oldest_version;  ///< The one that opset 7 has, or its first.
  int newest_version;  ///< A later one may mean something else.
  std::variant<Function, Lower> work;
  std::vector<Attribute> attributes{};  ///< A node has no others.
  Weight weight = Weight::light;
  std::size_t first_read_value = SIZE_MAX;  ///< Inputs from this one on are read on the host.
  std::string (*refusal)(const Node&) = nullptr;
};

std::vector<Operator> elementwise_operators();
std::vector<Operator> layer_operators();
std::vector<Operator> norm_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> window_operators();
std::span<const Operator> all_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view type);

/// Why the node must stay with ONNX Runtime; empty if it need not.
std::string refusal(const Node& node);

/// Whether the node's plan depends on that input's values, so that it must come from outside.
bool reads_on_host(const Node& node, std::size_t input);

/// Sets the node's output to the function of its inputs.
void lower_function(Builder& builder, const Node& node, Function function);

/// An input, fit to be combined into that shape. Too many axes are broadcast one at a time.
Tensor operand(Builder& builder, std::size_t i, const Dims& shape);

/// An axis that may count from the end, checked against a rank.
std::size_t axis_from(std::int64_t axis, std::size_t rank);
/// Likewise for axes that must differ. None stand for all.
std::vector<std::size_t> axes_from(const Dims& axes, std::size_t rank);

/// The number of its window's axes, if anything in the model says.
std::optional<std::size_t> spatial_axes(const Node& node);

/// Three axes: all before that one, itself, and all after it.
inline Dims around(std::span<const std::int64_t> shape, std::size_t axis) {
  return {count_of(shape.first(axis)), shape[axis], count_of(shape.subspan(axis + 1))};
}

/// For an integer result. No operation copies one, so it is made to suit any caller's memory.
inline TensorDesc uncopied(DType type, const Dims& extents) {
  return {type, extents, {}, size_of(type)};
}

}  // namespace sailfin::onnx
