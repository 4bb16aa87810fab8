// Inference in 8-bit integers, as nodes of a graph for the CPU. An integer q stands for
// (q - zero_point) * scale.
#pragma once

#include "sailfin/convolution.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin {

/// round(x / scale) + zero_point, kept within `type`, which is u8 or i8.
inline Tensor quantize(Graph& graph, const Tensor& x, const TensorOrNumber& scale,
                       const TensorOrNumber& zero_point, DType type) {
  const Tensor steps = activate(graph, divide(graph, x, scale), {Function::round});
  return cast(graph, add(graph, steps, zero_point), type);
}

/// (q - zero_point) * scale, for a q of u8, i8 or i32.
inline Tensor dequantize(Graph& graph, const Tensor& q, const TensorOrNumber& scale,
                         const TensorOrNumber& zero_point) {
  return multiply(graph, subtract(graph, q, zero_point), scale);
}

/// Convolves x - zero_point, where x is u8 or i8, with a w of i8. Returns the exact sums as f32.
inline Tensor conv_int8(Graph& graph, const Tensor& x, int zero_point, const Tensor& w,
                        const Convolution& conv, const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::convolution_node(graph, ConvDirection::fprop, conv);
  node.set(SAILFIN_PADDING_VALUE, static_cast<double>(zero_point));
  node.read(SAILFIN_CONVOLUTION_X, x);
  node.read(SAILFIN_CONVOLUTION_W, w);
  return node.add_writing(SAILFIN_CONVOLUTION_Y, "y", y);
}

/// Likewise, the matrix product of a - zero_point and b.
inline Tensor matmul_int8(Graph& graph, const Tensor& a, int zero_point, const Tensor& b,
                          const std::optional<TensorDesc>& y = {}) {
  Graph::Node node{graph, SAILFIN_MATMUL};
  node.set(SAILFIN_PADDING_VALUE, static_cast<double>(zero_point));
  node.read(SAILFIN_MATMUL_A, a);
  node.read(SAILFIN_MATMUL_B, b);
  return node.add_writing(SAILFIN_MATMUL_Y, "y", y);
}

}  // namespace sailfin
