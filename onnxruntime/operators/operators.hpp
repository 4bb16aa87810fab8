// The ONNX operators that sailfin runs.
#pragma once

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
  std::size_t most_rank = 8;
};

/// Null if there is none.
const Operator* find_operator(const Node& node);

/// Why the node must stay with ONNX Runtime; empty if it need not.
std::string refusal(const Node& node);

/// Whether it is pointwise or only moves f32 values, which ONNX Runtime does as fast by itself.
bool is_light(const Node& node);

Reading reading(const Node& node, std::size_t input);

/// An axis that may count from the end, checked against a rank.
std::size_t axis_from(std::int64_t axis, std::size_t rank);

inline std::int64_t count_of(std::span<const std::int64_t> extents) {
  return TensorDesc{.extents = {extents.begin(), extents.end()}}.elements();
}

/// For an integer result. No operation copies one, so it is made to suit any caller's memory.
inline TensorDesc uncopied(DType type, const Dims& extents) {
  return {type, extents, {}, size_of(type)};
}

// windows.cpp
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
