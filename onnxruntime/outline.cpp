#include "outline.hpp"

#include <unordered_map>

namespace sailfin::onnx {
namespace {

std::string text_of(const std::string& value) { return fmt::format("{:?}", value); }
std::string text_of(const auto& value) { return fmt::format("{}", value); }

}  // namespace

std::string Outline::signature() const {
  // Values are numbered as they appear. The empty name is a port that was left out.
  std::unordered_map<std::string_view, std::size_t> numbers{{"", 0}};
  const auto number_of = [&](const std::string& name) {
    return numbers.try_emplace(name, numbers.size()).first->second;
  };

  std::string text;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    text += fmt::format("input {} {}\n", number_of(input_names[i]), inputs[i].is_constant);
  for (const Node& node : nodes) {
    text += fmt::format("{} {}", node.type, node.version);
    for (const auto* ports : {&node.inputs, &node.outputs}) {
      text += " |";
      for (const Port& port : *ports)
        text += fmt::format(" {}:{}", number_of(port.name), port.type ? name(*port.type) : "");
    }
    for (const auto& [key, value] : node.attributes) {
      text += fmt::format(" {:?}:{}={}", key, value.index(),
                          std::visit([](const auto& each) { return text_of(each); }, value));
    }
    text += '\n';
  }
  for (const std::string& name : output_names) text += fmt::format("output {}\n", number_of(name));
  return text;
}

}  // namespace sailfin::onnx
