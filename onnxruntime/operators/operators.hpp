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

/// What it gains on a CPU, where ONNX Runtime has kernels of its own.
enum class Weight : std::uint8_t {
  spare,  ///< Nothing by itself.
  light,  ///< It is pointwise or only moves values, which pays if it is fused with a heavy one.
  heavy,
};

struct Operator {
  using Lower = void (*)(Builder&, const Node&);

  void lower(Builder& builder, const Node& node) const;

  std::string_view type;
  int oldest_version;                   ///< The one that opset 7 has, or its first.
  int newest_version;                   ///< A later one may mean something else.
  std::variant<Function, Lower> work;   ///< Null if only shape arithmetic may have it.
  std::vector<Attribute> attributes{};  ///< A node has no others.
  Weight weight = Weight::light;
  std::size_t first_read_value = SIZE_MAX;  ///< Inputs from this one on are read on the host.
  std::string (*refusal)(const Node&) = nullptr;
};

std::vector<Operator> einsum_operators();
std::vector<Operator> elementwise_operators();
std::vector<Operator> host_operators();
std::vector<Operator> indexing_operators();
std::vector<Operator> layer_operators();
std::vector<Operator> norm_operators();
std::vector<Operator> patch_operators();
std::vector<Operator> quantized_operators();
std::vector<Operator> random_operators();
std::vector<Operator> reduction_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> view_operators();
std::vector<Operator> window_operators();
std::span<const Operator> all_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view type);

/// Why the node must stay with ONNX Runtime; empty if it need not.
std::string refusal(const Node& node);
/// Likewise, unless it is shape arithmetic. For a node that has no other refusal.
std::string device_refusal(const Node& node);

/// What works the operator out on the host. Null if nothing does.
Operator::Lower find_evaluation(std::string_view type);

/// Whether its second input holds indices into its first.
inline bool takes_indices(const Node& node) {
  return node.type.starts_with("Gather") || node.type.starts_with("Scatter");
}
inline bool draws_noise(const Node& node) {
  return node.type == "Dropout" || node.type.starts_with("Random");
}

/// Whether the node's plan depends on that input's values.
bool reads_on_host(const Node& node, std::size_t input);

/// Sets the node's output to the function of its inputs.
void lower_function(Builder& builder, const Node& node, Function function);
void lower_mul(Builder& builder, const Node& node);

/// That of the node's inputs together.
Dims broadcast_shape(const Builder& builder, const Node& node);
/// That of a Concat's output.
Dims joined_shape(const Builder& builder, const Node& node);
/// That of a reduction's output with every axis kept, and as it is.
std::pair<Dims, Dims> reduced_shapes(const Builder& builder, const Node& node);
/// That of a CumSum's input, as three axes.
Dims around_summed_axis(const Builder& builder);

/// An input, fit to be combined into that shape. Too many axes are broadcast one at a time.
Tensor operand(Builder& builder, std::size_t i, const Dims& shape);

/// x is taken to have three axes of those extents. Gives those places along the middle one.
Tensor gathered(Builder& builder, const Tensor& x, const Dims& parts, const Dims& places);

/// An axis that may count from the end, checked against a rank.
std::size_t axis_from(std::int64_t axis, std::size_t rank);
/// Likewise for a place along an axis.
std::int64_t index_from(std::int64_t index, std::int64_t extent);
/// Likewise for axes that must differ. None stand for all.
std::vector<std::size_t> axes_from(const Dims& axes, std::size_t rank);

/// The number of its window's axes, if anything in the model says.
std::optional<std::size_t> spatial_axes(const Node& node);

/// For an integer result. No operation copies one, so it is made to suit any caller's memory.
inline TensorDesc uncopied(DType type, const Dims& extents) {
  return {type, extents, {}, size_of(type)};
}

}  // namespace sailfin::onnx
