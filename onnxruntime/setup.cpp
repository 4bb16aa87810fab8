#include "setup.hpp"

#include <nlohmann/json.hpp>

#include "runtime/digest.hpp"

namespace sailfin::onnx {
namespace {

bool lays_out_weights(const Node& node) {
  return node.type == "Conv" || node.type == "ConvTranspose" || node.type == "Gemm" ||
         (node.type == "MatMul" && !has_batch_of_weights(node));
}

/// Gemm's alpha decides the type that it multiplies in.
bool lay_out_alike(const Node& a, const Node& b) {
  return a.type == b.type && a.integer("group", 1) == b.integer("group", 1) &&
         a.integer("transB", 0) == b.integer("transB", 0) &&
         a.find<float>("alpha") == b.find<float>("alpha");
}

}  // namespace

bool has_batch_of_weights(const Node& node) {
  if (node.type != "MatMul" || !node.reads(1) || !node.inputs[1].is_constant) return false;
  const std::optional<Dims>& shape = node.inputs[1].shape;
  return !shape || shape->size() > 2;
}

Setup::Setup(const Graph& graph, const std::map<std::int64_t, std::size_t>& given)
    : json{graph.json()} {
  auto parsed = nlohmann::json::parse(json);
  // Names differ between like regions, and uids shift when a shape adds or drops an operation.
  std::map<std::int64_t, std::string> recipes;
  for (auto& tensor : parsed["tensors"]) {
    const std::int64_t uid = tensor["uid"];
    for (const char* key : {"uid", "name", "virtual"}) tensor.erase(key);
    recipes[uid] = tensor.dump();
  }
  std::set<std::int64_t> known;
  for (const Tensor& input : graph.inputs()) {
    recipes[input.uid()] += std::to_string(inputs[input.uid()] = given.at(input.uid()));
    known.insert(input.uid());
  }
  for (auto& operation : parsed["operations"]) {
    const std::string kind = operation["kind"];
    has_convolution |= kind.starts_with("convolution");
    has_indices |= kind.starts_with("unpooling");
    if (operation.contains("attributes")) operation["attributes"].erase("name");
    const nlohmann::json ports = operation["tensors"];
    for (auto& uid : operation["tensors"]) uid = recipes.at(uid);
    for (const auto& [port, value] : ports.items()) {
      const std::int64_t uid = value;
      if (known.insert(uid).second) recipes[uid] = impl::digest(operation.dump() + port);
    }
  }
  for (const Tensor& output : graph.outputs()) outputs[output.uid()] = recipes.at(output.uid());
}

Graph Setup::graph_for(std::set<std::int64_t> wanted) const {
  auto parsed = nlohmann::json::parse(json);
  auto& operations = parsed["operations"];
  std::map<std::int64_t, std::size_t> writers;  // The first to name a tensor.
  for (std::size_t i = 0; i < operations.size(); ++i) {
    for (const std::int64_t uid : operations[i]["tensors"]) {
      if (!inputs.contains(uid)) writers.emplace(uid, i);
    }
  }
  for (std::size_t i = operations.size(); i-- > 0;) {
    const auto& ports = operations[i]["tensors"];
    const bool is_needed = std::any_of(ports.begin(), ports.end(), [&](std::int64_t uid) {
      return wanted.contains(uid) && writers.contains(uid) && writers.at(uid) == i;
    });
    if (!is_needed) {
      operations.erase(i);
      continue;
    }
    for (const std::int64_t uid : ports) wanted.insert(uid);
  }
  std::erase_if(parsed["tensors"].get_ref<nlohmann::json::array_t&>(),
                [&](const nlohmann::json& tensor) {
                  return !wanted.contains(tensor["uid"].get<std::int64_t>());
                });
  return Graph::from_json(parsed.dump());
}

std::size_t Setup::bytes() const {
  constexpr std::size_t entry_bytes = 128;
  return json.capacity() + (inputs.size() + outputs.size()) * entry_bytes;
}

std::vector<bool> find_weights(const Outline& outline) {
  std::vector<bool> is_weights(outline.inputs.size());
  std::vector<const Node*> first_readers(outline.inputs.size());
  for (const Node& node : outline.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = outline.input_numbers.find(node.inputs[i].name);
      if (found == outline.input_numbers.end()) continue;
      const std::size_t input = found->second;
      if (first_readers[input] == nullptr) {
        first_readers[input] = &node;
        is_weights[input] = node.inputs[i].is_constant && lays_out_weights(node);
      }
      is_weights[input] = is_weights[input] && i == 1 && lay_out_alike(node, *first_readers[input]);
    }
  }
  return is_weights;
}

}  // namespace sailfin::onnx
