#include "program.hpp"

#include "sailfin/folding.hpp"
#include "target.hpp"

namespace sailfin::onnx {

Program::Program(const Outline& outline, std::span<const Argument> arguments,
                 bool outputs_are_aligned, const Target& target) {
  Builder builder{outline, arguments};
  for (const std::string& name : outline.output_names)
    outputs.push_back(name.empty() ? Result{} : builder.finish(name, outputs_are_aligned));
  literal_bytes = builder.literal_bytes.size();
  if (literal_bytes > 0)
    literal_memory = target.copy_of(builder.literal_bytes.data(), literal_bytes);
  if (std::ranges::none_of(outputs, [](const Result& each) { return each.uid.has_value(); }))
    return;

  std::set<std::string_view> batches;
  for (const Node& node : outline.nodes) {
    if (has_batch_of_weights(node)) batches.insert(node.inputs[1].name);
  }
  std::vector<Tensor> constants;
  for (const Tensor& input : builder.graph.inputs()) {
    const auto given = builder.given.find(input.uid());
    if (given == builder.given.end()) continue;
    const Outline::Input& known = outline.inputs[given->second];
    if (known.is_constant && !known.follows_shapes && !batches.contains(known.name))
      constants.push_back(input);
  }
  const auto fold_constants = [&] {
    Folded folded = fold(builder.graph, constants, target.handle.device().kind);
    setup = folded.setup ? std::optional{Setup{*folded.setup, builder.given}} : std::nullopt;
    return std::move(folded.step);
  };
  Graph step = fold_constants();
  if (setup && setup->has_convolution) {
    // It would read its weights as the model has them, and a region keeps them only laid out.
    const std::vector<bool> is_weights = find_weights(outline);
    std::erase_if(constants,
                  [&](const Tensor& each) { return !is_weights[builder.given.at(each.uid())]; });
    step = fold_constants();
  }
  needs = {plan.emplace(step.build(target.handle, target.options)).workspace_bytes(),
           std::ranges::count(outline.nodes, "MaxUnpool", &Node::type) > 0,
           target.replays() ? Replayable::of(step, *plan) : std::nullopt};
  for (const Tensor& input : step.inputs()) {
    // Folding gives out again the uids of inputs that no operation reads.
    if (setup && setup->outputs.contains(input.uid())) continue;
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
         (plan ? plan->host_bytes() : 0) + (setup ? setup->bytes() : 0) + literal_bytes;
}

}  // namespace sailfin::onnx
