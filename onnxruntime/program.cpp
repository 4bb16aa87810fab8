#include "program.hpp"

#include <nlohmann/json.hpp>

#include "sailfin/folding.hpp"
#include "target.hpp"

namespace sailfin::onnx {
namespace {

/// Without names, which differ between like regions, and with uids counted from 0 in the same
/// order, since they shift when a shape adds or drops an operation.
std::string canonical_json(const Graph& graph) {
  auto json = nlohmann::json::parse(graph.json());
  std::map<std::int64_t, std::size_t> numbers;
  for (auto& tensor : json["tensors"]) {
    tensor.erase("name");
    tensor["uid"] = numbers.emplace(tensor["uid"], numbers.size()).first->second;
  }
  for (auto& operation : json["operations"]) {
    if (operation.contains("attributes")) operation["attributes"].erase("name");
    for (auto& uid : operation["tensors"]) uid = numbers.at(uid);
  }
  return json.dump();
}

}  // namespace

Program::Program(const Outline& outline, std::span<const Argument> arguments,
                 bool outputs_are_aligned, const Target& target) {
  Builder builder{outline, arguments};
  for (const std::string& name : outline.output_names)
    outputs.push_back(name.empty() ? Result{} : builder.finish(name, outputs_are_aligned));
  if (const std::string& bytes = builder.literal_bytes; !bytes.empty()) {
    target.copy_now(literal_memory.emplace(target.allocate(bytes.size())).data(), bytes.data(),
                    bytes.size());
  }
  if (std::ranges::none_of(outputs, [](const Result& each) { return each.uid.has_value(); }))
    return;

  std::vector<Tensor> constants;
  for (const Tensor& input : builder.graph.inputs()) {
    const auto given = builder.given.find(input.uid());
    if (given == builder.given.end()) continue;
    const Outline::Input& known = outline.inputs[given->second];
    if (known.is_constant && !known.follows_shapes) constants.push_back(input);
  }
  const auto [first, step] = fold(builder.graph, constants, target.handle.device().kind);
  workspace_bytes = plan.emplace(step.build(target.handle, target.options)).workspace_bytes();
  if (first) {
    setup = Setup{canonical_json(*first), {}};
    for (const Tensor& input : first->inputs())
      setup->inputs.push_back(builder.given.at(input.uid()));
    for (const Tensor& output : first->outputs()) folded.push_back(output.uid());
  }
  for (const Tensor& input : step.inputs()) {
    // Folding gives out again the uids of inputs that no operation reads.
    if (std::ranges::binary_search(folded, input.uid())) continue;
    if (const auto found = builder.given.find(input.uid()); found != builder.given.end())
      inputs.emplace_back(*found);
    if (const auto found = builder.seeds.find(input.uid()); found != builder.seeds.end())
      seeds.emplace_back(*found);
    if (const auto found = builder.literals.find(input.uid()); found != builder.literals.end())
      literals.emplace_back(*found);
  }
}

std::size_t Program::bytes() const {
  // About what a port's shape, uid and allocations take.
  constexpr std::size_t port_bytes = 128;
  return sizeof(Program) + (inputs.size() + outputs.size()) * port_bytes +
         (plan ? plan->host_bytes() : 0) + (setup ? setup->json.capacity() : 0) +
         (literal_memory ? literal_memory->bytes() : 0);
}

}  // namespace sailfin::onnx
