#include "outline.hpp"

#include <fmt/std.h>

#include <unordered_map>

#include "operators/operators.hpp"
#include "shape_arithmetic.hpp"

namespace sailfin::onnx {

Outline::Outline(std::vector<Node> sorted, const std::vector<std::string>& input_names,
                 std::vector<std::string> results)
    : nodes{std::move(sorted)}, output_names{std::move(results)} {
  place_on_host(nodes);
  for (const std::string& name : input_names) {
    if (!name.empty()) input_numbers.emplace(name, inputs.size());
    inputs.push_back({name});
  }
  for (const Node& node : nodes) {
    bool reads_shapes = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Port& port = node.inputs[i];
      reads_shapes |=
          node.reads(i) && !port.is_constant &&
          (reads_on_host(node, i) || (port.producer && nodes[*port.producer].is_on_host));
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Port& port = node.inputs[i];
      const auto found = input_numbers.find(port.name);
      if (found == input_numbers.end()) continue;
      Input& input = inputs[found->second];
      input.type = port.type.value_or(DType::f32);
      input.is_constant = port.is_constant;
      input.follows_shapes |= reads_shapes;
      input.is_read_on_host |= reads_on_host(node, i);
      input.is_read_whole |= port.is_constant || node.is_on_host || takes_indices(node);
    }
  }
}

std::string Outline::signature() const {
  // Values are numbered as they appear. The empty name is a port that was left out.
  std::unordered_map<std::string_view, std::size_t> numbers{{"", 0}};
  const auto number_of = [&](const std::string& name) {
    return numbers.try_emplace(name, numbers.size()).first->second;
  };

  std::string text;
  for (const Input& input : inputs)
    text += fmt::format("input {} {}\n", number_of(input.name), input.is_constant);
  for (const Node& node : nodes) {
    text += fmt::format("{} {} {} {}", node.type, node.version, node.is_on_host, node.attributes);
    for (const auto* ports : {&node.inputs, &node.outputs}) {
      text += " |";
      for (const Port& port : *ports)
        text += fmt::format(" {}:{}", number_of(port.name),
                            port.is_bool ? "bool"
                            : port.type  ? name(*port.type)
                                         : "");
    }
    text += '\n';
  }
  for (const std::string& name : output_names) text += fmt::format("output {}\n", number_of(name));
  return text;
}

}  // namespace sailfin::onnx
