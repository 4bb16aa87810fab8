// A QDQ group is DequantizeLinear on a node's inputs, the node, perhaps a Relu or a Clip, and
// QuantizeLinear. A Gemm needs no QuantizeLinear.
#include "quantization.hpp"

namespace sailfin::onnx {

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
