#include "plan/lowering.hpp"

#include <algorithm>
#include <ranges>

#include "ops/matmul.hpp"
#include "ops/operations.hpp"

namespace sailfin::impl {
namespace {

/// Its tensors are described as they now lie.
void add_anchor(const Operation& operation, Lowering& lowering) {
  Node node{Node::Kind::anchor};
  bool has_moved = false;
  for (std::size_t i = 0; i < operation.ports().size(); ++i) {
    if (!operation.has(i)) continue;
    const std::size_t value = lowering.port(i);
    (operation.spec().ports[i].is_output() ? node.outputs : node.inputs).push_back(value);
    has_moved |= lowering[value].storage != value;
  }
  if (has_moved) {
    Ports ports = operation.ports();
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (!ports[i]) continue;
      // Packing supplies its own result.
      ports[i] = ports[i]->opaque && operation.writes(i)
                     ? Tensor{.uid = ports[i]->uid, .inferred = true}
                     : lowering[lowering.port(i)].tensor;
    }
    node.operation = Operation::make(operation.spec(), operation.attributes(), std::move(ports));
  }
  lowering.add(std::move(node));
}

/// If the formula multiplies a tensor by one value, the product does that as it reads the operand.
void absorb_scale(Node& product, Matmul::Port port, const Node& formula, const Lowered& lowered) {
  if (formula.formula != Formula{Function::multiply}) return;
  const Tensor& scaled = lowered.values[formula.outputs.front()].tensor;
  const auto tensor_of = [&](Term term) -> std::optional<Tensor> {
    if (term.value >= lowered.edges) return std::nullopt;
    const Tensor& tensor = lowered.values[term.value].tensor;
    return tensor.type == scaled.type && !tensor.on_host ? std::optional{tensor} : std::nullopt;
  };
  for (const std::size_t i : {0U, 1U}) {
    const Term factor = formula.terms[1 - i];
    const std::optional<Tensor> operand = tensor_of(formula.terms[i]);
    const std::optional<Tensor> scale = tensor_of(factor);
    if (!operand || operand->extents != scaled.extents ||
        (factor.value != no_value && (!scale || scale->elements() != 1)))
      continue;
    product.operation = static_cast<const Matmul&>(*product.operation)
                            .scaled(port, *operand, scale, factor.constant);
    product.inputs[port] = formula.terms[i].value;
    if (scale) product.inputs.push_back(factor.value);
    return;
  }
}

void absorb_scales(Lowered& lowered) {
  std::vector<const Node*> formulas(lowered.values.size());
  for (Node& node : lowered.nodes) {
    if (node.kind == Node::Kind::formula && lowered.values[node.outputs.front()].is_virtual)
      formulas[node.outputs.front()] = &node;
    if (&node.operation->spec() != &matmul_spec) continue;
    for (const Matmul::Port port : {Matmul::left, Matmul::right}) {
      if (const Node* formula = formulas[node.inputs[port]])
        absorb_scale(node, port, *formula, lowered);
    }
  }
}

/// Anchors stay, since one may advance a state.
void drop_unused_nodes(Lowered& lowered) {
  std::vector<bool> is_read(lowered.values.size());
  const auto matters = [&](std::size_t value) {
    const std::size_t storage = lowered.values[value].storage;
    return is_read[storage] || !lowered.values[storage].is_virtual;
  };
  for (Node& node : std::views::reverse(lowered.nodes)) {
    if (node.kind == Node::Kind::anchor || std::ranges::any_of(node.outputs, matters)) {
      for (const std::size_t input : node.inputs) is_read[lowered.values[input].storage] = true;
    } else {
      node.operation = nullptr;
    }
  }
  std::erase_if(lowered.nodes, [](const Node& node) { return node.operation == nullptr; });
}

}  // namespace

Lowered::Lowered(const Graph& graph, bool expand, bool fuse, bool for_cpu)
    : edges{graph.edges().size()} {
  values.reserve(edges);
  for (const Graph::Edge& edge : graph.edges()) {
    if (edge.is_virtual && edge.tensor->alignment > default_alignment) {
      reject("{} is virtual, so its alignment can be at most {}", edge.tensor->describe(),
             default_alignment);
    }
    values.push_back({*edge.tensor, values.size(), 0, edge.is_virtual});
  }
  for (const auto& operation : std::views::reverse(graph.operations())) {
    const OperationTraits::Step place_inputs = traits(*operation).place_inputs;
    if (!expand || place_inputs == nullptr) continue;
    Lowering lowering{graph, operation, values, nodes, for_cpu};
    place_inputs(*operation, lowering);
  }
  for (const auto& operation : graph.operations()) {
    const OperationTraits& known = traits(*operation);
    Lowering lowering{graph, operation, values, nodes, for_cpu};
    (expand && !known.is_anchor() ? known.decompose : add_anchor)(*operation, lowering);
  }
  if (expand && fuse) absorb_scales(*this);
  drop_unused_nodes(*this);
}

}  // namespace sailfin::impl
