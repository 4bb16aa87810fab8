// The ONNX operators that sailfin runs.
#pragma once

#include <array>

#include "builder.hpp"

namespace sailfin::onnx {

/// How a node takes one of its inputs.
enum class Reading : std::uint8_t {
  tensor,
  transposed,  ///< Through other strides, which only an input of the region can be given.
  values,      ///< On the host, while it is planned.
};

struct Operator {
  std::string_view type;
  Builder::Lower lower;
  int oldest_version;                       ///< The one that opset 7 has.
  int newest_version;                       ///< A later one may mean something else.
  std::size_t first_read_value = SIZE_MAX;  ///< Inputs from this one on are Reading::values.
};

// The attributes that operators read, by type. A kernel can ask for its own only by name.
inline constexpr std::array integer_attributes{"allowzero",
                                               "axis",
                                               "ceil_mode",
                                               "count_include_pad",
                                               "group",
                                               "keepdims",
                                               "noop_with_empty_axes",
                                               "p",
                                               "seed",
                                               "spatial",
                                               "storage_order",
                                               "training_mode",
                                               "transA",
                                               "transB"};
inline constexpr std::array real_attributes{"alpha", "beta", "epsilon", "max", "min", "momentum"};
inline constexpr std::array text_attributes{"approximate", "auto_pad"};
inline constexpr std::array list_attributes{
    "axes", "dilations", "kernel_shape", "output_padding", "output_shape", "pads", "strides"};

std::span<const Operator> all_operators();

/// Null if there is none.
const Operator* find_operator(const Node& node);

/// Why the node must stay with ONNX Runtime; empty if it need not.
std::string refusal(const Node& node);

/// Whether it is pointwise or only moves f32 values, which ONNX Runtime does as fast by itself.
bool is_light(const Node& node);

Reading reading(const Node& node, std::size_t input);

/// An axis that may count from the end, checked against a rank.
std::size_t axis_from(std::int64_t axis, std::size_t rank);

/// Three axes: all before that one, itself, and all after it.
inline Dims around(std::span<const std::int64_t> shape, std::size_t axis) {
  return {count_of(shape.first(axis)), shape[axis], count_of(shape.subspan(axis + 1))};
}

/// For an integer result. No operation copies one, so it is made to suit any caller's memory.
inline TensorDesc uncopied(DType type, const Dims& extents) {
  return {type, extents, {}, size_of(type)};
}

// windows.cpp
std::string window_refusal(const Node& node);
/// The number of its spatial axes, if anything in the model says.
std::optional<std::size_t> spatial_axes(const Node& node);
void lower_pool(Builder& builder, const Node& node);
void lower_unpool(Builder& builder, const Node& node);
void lower_conv(Builder& builder, const Node& node);

// elementwise.cpp
void lower_arithmetic(Builder& builder, const Node& node);
void lower_activation(Builder& builder, const Node& node);
void lower_cast(Builder& builder, const Node& node);
void lower_dropout(Builder& builder, const Node& node);
void lower_batch_norm(Builder& builder, const Node& node);

// matrices.cpp
void lower_concat(Builder& builder, const Node& node);
void lower_flatten(Builder& builder, const Node& node);
void lower_reshape(Builder& builder, const Node& node);
void lower_mean(Builder& builder, const Node& node);
void lower_gemm(Builder& builder, const Node& node);

}  // namespace sailfin::onnx
