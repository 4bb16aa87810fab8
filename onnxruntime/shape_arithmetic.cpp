#include "shape_arithmetic.hpp"

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

/// A larger constant is a weight, which should stay on its device, unless it is a table of indices.
constexpr std::int64_t most_constant_elements = 1024;

/// Whether each input is a small constant, or comes from a node for which `is_known` holds.
bool can_evaluate(const Node& node, const auto& is_known) {
  return find_evaluation(node.type) != nullptr &&
         std::ranges::all_of(node.inputs, [&](const Port& input) {
           if (input.producer) return static_cast<bool>(is_known(*input.producer));
           const bool is_small = input.shape && count_of(*input.shape) <= most_constant_elements;
           return input.name.empty() ||
                  (input.is_constant && (is_small || input.type == DType::i64));
         });
}

}  // namespace

bool reads_only_shape(const Node& node) { return node.type == "Shape" || node.type == "Size"; }

std::vector<bool> find_shape_arithmetic(std::span<const Node> nodes) {
  std::vector<bool> marks(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    marks[i] = refusal(nodes[i]).empty() &&
               (reads_only_shape(nodes[i]) ||
                can_evaluate(nodes[i], [&](std::size_t from) -> bool { return marks[from]; }));
  }
  return marks;
}

void place_on_host(std::span<Node> nodes) {
  const auto is_on_host = [&](std::size_t from) { return nodes[from].is_on_host; };
  for (Node& node : nodes) {
    // A device repeats values for nothing, where the host would have to send them all.
    const bool repeats =
        node.type == "Expand" || node.type == "Tile" || node.type == "ConstantOfShape";
    const bool follows_shapes = std::ranges::any_of(
        node.inputs, [](const Port& input) { return input.producer.has_value(); });
    node.is_on_host = !device_refusal(node).empty() ||
                      (!repeats && follows_shapes && can_evaluate(node, is_on_host));
  }
  for (const Node& node : std::views::reverse(nodes)) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (const auto from = node.inputs[i].producer; from && reads_on_host(node, i))
        nodes[*from].is_on_host = true;
    }
  }
}

}  // namespace sailfin::onnx
