// Layers whose inputs come from DequantizeLinear work on the integers themselves. What then reads
// no dequantized value leaves those nodes out of the plan.
#pragma once

#include "builder.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pooling.hpp"

namespace sailfin::onnx {

inline bool converts_integers(const Node& node) {
  return node.type == "QuantizeLinear" || node.type == "DequantizeLinear";
}

// Each sets the node's output, or returns false if its inputs are not quantized as it needs them.

bool lower_int8_conv(Builder& builder, const Convolution& conv, const std::optional<Tensor>& bias);
/// For Gemm and MatMul.
bool lower_int8_product(Builder& builder, const Node& node);
bool lower_int8_pool(Builder& builder, const Pooling& pooling);

}  // namespace sailfin::onnx
