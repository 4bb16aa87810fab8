// A QDQ group is DequantizeLinear on a node's inputs, the node, perhaps a Relu or a Clip, and
// QuantizeLinear. A Gemm needs no QuantizeLinear.
#include "quantization.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "operators/operators.hpp"
#include "operators/quantized.hpp"

namespace sailfin::onnx {
namespace {

/// On Zen 3, exact products take as many multiplications as ONNX Runtime's saturating ones do. With
/// AMX, GoogLeNet is slower on one thread. Other processors have not been measured.
bool is_measured_cpu([[maybe_unused]] bool has_concat) {
#ifdef __x86_64__
  static const bool has_amx = [] {
    constexpr unsigned amx_int8 = 1U << 25U;
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
           (features & amx_int8) != 0;
  }();
  if (has_amx) return !has_concat;
  return __builtin_cpu_is("amdfam19h") && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

/// Smaller networks have not been measured, and their first layer counts for more.
constexpr std::int64_t least_convolutions = 16;

/// Whether it runs on integers in the fastest kernels. Those need what a ReLU leaves.
bool is_fast_layer(std::span<const Node> nodes, const Node& layer) {
  const auto source = [&](std::size_t i) -> const Node* {
    const std::optional<std::size_t> from =
        layer.reads(i) ? layer.inputs[i].producer : std::nullopt;
    return from && nodes[*from].type == "DequantizeLinear" ? &nodes[*from] : nullptr;
  };
  const auto zero_point = [](const Node* node) {
    return node->reads(2) ? node->inputs[2].every_byte : '\0';
  };
  const Node* x = source(0);
  const Node* w = source(1);
  if (x == nullptr || w == nullptr || zero_point(w) != '\0') return false;
  const Port& weights = w->inputs[0];
  const Dims shape = weights.shape.value_or(Dims{});
  if (weights.type != DType::i8 || !weights.is_constant) return false;
  if (layer.type == "Gemm") return !layer.flag("transA");
  if (shape.size() != 4 || layer.integer("group", 1) != 1) return false;
  const bool reads_photograph = shape[1] <= 4;
  return reads_photograph || zero_point(x) == (x->inputs[0].type == DType::u8 ? '\0' : '\x80');
}

}  // namespace

bool is_faster_quantized(std::span<const Node> nodes) {
  constexpr auto others = std::to_array<std::string_view>(
      {"Add", "Clip", "Concat", "DequantizeLinear", "Flatten", "GlobalAveragePool", "MaxPool",
       "QuantizeLinear", "Relu", "Reshape", "Softmax"});
  const auto is_fast = [&](const Node& node) {
    if (node.type == "Conv" || node.type == "Gemm") return is_fast_layer(nodes, node);
    return std::ranges::count(others, node.type) > 0;
  };
  const auto is_served = [](const Node& node) {
    return refusal(node).empty() && device_refusal(node).empty();
  };
  return is_measured_cpu(std::ranges::count(nodes, "Concat", &Node::type) > 0) &&
         std::ranges::count(nodes, "Conv", &Node::type) >= least_convolutions &&
         std::ranges::all_of(nodes, is_served) && std::ranges::all_of(nodes, is_fast);
}

std::vector<bool> find_quantized(std::span<const Node> nodes) {
  // Of a node's first input. A type of another domain starts with that domain.
  const auto source_of = [&](std::size_t i) {
    return nodes[i].reads(0) ? nodes[i].inputs[0].producer : std::nullopt;
  };
  const auto follows = [&](std::size_t i, std::string_view part_of_type) {
    const std::optional<std::size_t> source = source_of(i);
    return source && nodes[*source].type.find(part_of_type) != std::string::npos;
  };

  std::vector<bool> marks(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::string& type = nodes[i].type;
    if (converts_integers(nodes[i])) marks[i] = true;
    if (type == "Gemm" && follows(i, "DequantizeLinear")) marks[i] = true;
    // It pools integers, in the layout of the operations around it.
    if (type == "MaxPool" && (follows(i, "QLinear") || follows(i, "QuantizeLinear")))
      marks[i] = true;
    const std::optional<std::size_t> last = source_of(i);
    if (!type.ends_with("QuantizeLinear") || !last) continue;
    const bool is_clamp = nodes[*last].type == "Relu" || nodes[*last].type == "Clip";
    const std::optional<std::size_t> first = is_clamp ? source_of(*last) : std::nullopt;
    if (first && follows(*first, "DequantizeLinear")) marks[*first] = marks[*last] = true;
    if (follows(*last, "DequantizeLinear")) marks[*last] = true;
  }
  return marks;
}

}  // namespace sailfin::onnx
