#include "operators/operators.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace sailfin::onnx {
namespace {

constexpr auto operators = std::to_array<Operator>({
    {"Add", lower_arithmetic, 7, 14},
    {"AveragePool", lower_pool, 7, 22},
    {"BatchNormalization", lower_batch_norm, 7, 15},
    {"Cast", lower_cast, 6, 28},
    {"Clip", lower_activation, 6, 13, 1},
    {"Concat", lower_concat, 4, 13},
    {"Conv", lower_conv, 1, 22},
    {"ConvTranspose", lower_conv, 1, 22},
    {"Dropout", lower_dropout, 7, 22, 1},
    {"Flatten", lower_flatten, 1, 25},
    {"Gelu", lower_activation, 1, 20},
    {"Gemm", lower_gemm, 7, 13},
    {"GlobalAveragePool", lower_pool, 1, 22},
    {"GlobalLpPool", lower_pool, 2, 22},
    {"GlobalMaxPool", lower_pool, 1, 22},
    {"HardSwish", lower_activation, 1, 22},
    {"Identity", lower_cast, 1, 25},
    {"LeakyRelu", lower_activation, 6, 16},
    {"LpPool", lower_pool, 2, 22},
    {"MaxPool", lower_pool, 1, 22},
    {"MaxUnpool", lower_unpool, 1, 22, 2},
    {"Mul", lower_arithmetic, 7, 14},
    {"ReduceMean", lower_mean, 1, 18, 1},
    {"Relu", lower_activation, 6, 14},
    {"Reshape", lower_reshape, 5, 25, 1},
    {"Sigmoid", lower_activation, 6, 13},
    {"Sum", lower_arithmetic, 6, 13},
    {"Swish", lower_activation, 1, 24},
    {"Tanh", lower_activation, 6, 13},
});

}  // namespace

std::span<const Operator> all_operators() { return operators; }

const Operator* find_operator(const Node& node) {
  const auto* found = std::ranges::find(operators, node.type, &Operator::type);
  return found == operators.end() ? nullptr : found;
}

std::string refusal(const Node& node) {
  const Operator* known = find_operator(node);
  if (known == nullptr) return "sailfin has no such operator";
  if (node.version < known->oldest_version) return "its opset is older than 7";
  if (node.version > known->newest_version) {
    return fmt::format("it changed in opset {}, and sailfin knows it as of opset {}", node.version,
                       known->newest_version);
  }
  if (!node.reads(0) || node.outputs.empty()) return "it has no input or no output";
  for (const auto* ports : {&node.inputs, &node.outputs}) {
    for (const Port& port : *ports) {
      if (!port.name.empty() && !port.type)
        return fmt::format("sailfin does not have the type of \"{}\"", port.name);
    }
  }
  const bool are_floats = is_floating(node.inputs[0].type.value_or(DType::f32)) &&
                          is_floating(node.outputs[0].type.value_or(DType::f32));
  if (!are_floats && node.type != "MaxPool") return "sailfin runs it on floating-point types only";
  const double epsilon = node.real("epsilon", 0);
  if (epsilon < 0 || !std::isfinite(epsilon)) return fmt::format("epsilon is {}", epsilon);
  if (const double alpha = node.real("alpha", 0); node.type == "LeakyRelu" && !std::isfinite(alpha))
    return fmt::format("alpha is {}", alpha);
  if (const std::int64_t p = node.integer("p", 2); p < 1) return fmt::format("p is {}", p);
  return known->lower == lower_pool || known->lower == lower_conv ? window_refusal(node) : "";
}

bool is_light(const Node& node) {
  constexpr std::array lowerings{lower_arithmetic, lower_activation, lower_cast, lower_concat,
                                 lower_flatten,    lower_reshape,    lower_mean};
  return std::ranges::count(lowerings, find_operator(node)->lower) > 0 &&
         node.inputs[0].type == DType::f32 && node.outputs[0].type == DType::f32;
}

Reading reading(const Node& node, std::size_t input) {
  if (input >= find_operator(node)->first_read_value) return Reading::values;
  // A convolution's weights are B's transpose.
  if (node.type == "Gemm" && input < 2 &&
      node.flag(input == 0 ? "transA" : "transB") == (input == 0))
    return Reading::transposed;
  return Reading::tensor;
}

std::size_t axis_from(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) reject("axis is {}, but its input has {} axes", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

}  // namespace sailfin::onnx
