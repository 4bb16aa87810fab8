#include "operators/operators.hpp"

#include <cmath>
#include <numeric>

#include "operators/quantized.hpp"
#include "shape_arithmetic.hpp"

namespace sailfin::onnx {
namespace {

std::string type_refusal(const Node& node) {
  for (const auto* ports : {&node.inputs, &node.outputs}) {
    for (const Port& port : *ports) {
      if (!port.name.empty() && !port.type)
        return fmt::format("sailfin does not have the type of \"{}\"", port.name);
    }
  }
  return {};
}

}  // namespace

void Operator::lower(Builder& builder, const Node& node) const {
  if (const auto* function = std::get_if<Function>(&work))
    return lower_function(builder, node, *function);
  std::get<Lower>(work)(builder, node);
}

std::span<const Operator> all_operators() {
  static const std::vector<Operator> all = [] {
    std::vector<Operator> rows;
    for (const auto table :
         {einsum_operators, elementwise_operators, host_operators, indexing_operators,
          layer_operators, norm_operators, patch_operators, quantized_operators, random_operators,
          reduction_operators, resize_operators, shape_operators, view_operators, window_operators})
      std::ranges::move(table(), std::back_inserter(rows));
    return rows;
  }();
  return all;
}

const Operator* find_operator(std::string_view type) {
  const auto found = std::ranges::find(all_operators(), type, &Operator::type);
  return found == all_operators().end() ? nullptr : &*found;
}

std::string refusal(const Node& node) {
  if (node.op == nullptr) return "sailfin has no such operator";
  if (node.version < node.op->oldest_version) return "its opset is older than 7";
  if (node.version > node.op->newest_version) {
    return fmt::format("it changed in opset {}, and sailfin knows it as of opset {}", node.version,
                       node.op->newest_version);
  }
  if (!node.reads(0) || node.outputs.empty()) return "it has no input or no output";
  if (std::string reason = type_refusal(node); !reason.empty()) return reason;
  for (const auto& [name, parameter, least, most] : node.op->attributes) {
    const auto found = node.attributes.find(name);
    const float* value =
        found == node.attributes.end() ? nullptr : std::get_if<float>(&found->second);
    if (value != nullptr && (std::isnan(*value) || *value < least || *value > most))
      return fmt::format("{} is {}", name, *value);
  }
  return node.op->refusal != nullptr ? node.op->refusal(node) : "";
}

std::string device_refusal(const Node& node) {
  const auto* lower = std::get_if<Operator::Lower>(&node.op->work);
  if (lower != nullptr && *lower == nullptr) return "sailfin runs it on shapes and constants only";
  if (converts_integers(node)) return {};
  const std::string& type = node.type;
  // A sum or a mean of bools would be none.
  const bool takes_bools =
      !type.starts_with("Reduce") && type != "Resize" && type != "Upsample" && type != "Col2Im";
  const auto fits = [&](const Port& port) { return takes_bools ? port.is_held() : port.is_real(); };
  // Pow alone may have an operand of another type than its first.
  const bool reads = type == "ConstantOfShape" ||
                     (fits(node.inputs[0]) && (type != "Pow" || fits(node.inputs.back())));
  const bool writes = type.starts_with("Arg") || fits(node.outputs[0]);
  return (reads && writes) || type == "MaxPool" ? ""
                                                : "sailfin runs it on floating-point types only";
}

std::int64_t index_from(std::int64_t index, std::int64_t extent) {
  if (index < -extent || index >= extent)
    reject("an index is {}, but its axis has extent {}", index, extent);
  return index < 0 ? index + extent : index;
}

std::size_t axis_from(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) reject("axis is {}, but its input has {} axes", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

std::vector<std::size_t> axes_from(const Dims& axes, std::size_t rank) {
  std::vector<std::size_t> numbers(axes.empty() ? rank : 0);
  std::iota(numbers.begin(), numbers.end(), 0);
  for (const std::int64_t axis : axes) {
    numbers.push_back(axis_from(axis, rank));
    if (std::ranges::count(numbers, numbers.back()) > 1) reject("axes {} has one twice", axes);
  }
  return numbers;
}

bool reads_on_host(const Node& node, std::size_t input) {
  if (node.is_on_host) return node.reads(input) && !reads_only_shape(node);
  if (takes_indices(node) && input == 1) return true;
  const Port& port = node.inputs[input];
  const bool is_number = port.is_constant && port.shape &&
                         std::ranges::count(*port.shape, 1) == std::ssize(*port.shape);
  return input >= node.op->first_read_value || (is_number && node.op->weight != Weight::heavy);
}

}  // namespace sailfin::onnx
