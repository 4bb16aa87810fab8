#include "plan/host_bytes.hpp"

namespace sailfin::impl {
namespace {

/// With its subclass's members and a few attributes.
constexpr std::size_t operation_bytes = 768;

std::size_t held_by(const BuiltChain& built) {
  const Chain& chain = built.chain;
  std::size_t bytes = host_bytes(chain.operands) + host_bytes(chain.instructions) +
                      host_bytes(chain.stores) + host_bytes(built.values);
  for (const Tensor& operand : chain.operands) bytes += operand.name.size();
  return bytes;
}

}  // namespace

std::size_t host_bytes(const Graph& graph) {
  std::size_t bytes = graph.edges().size_bytes();
  for (const auto& operation : graph.operations()) {
    bytes += operation_bytes + operation->attributes().string(SAILFIN_OPERATION_NAME).size() +
             host_bytes(operation->ports());
    for (const auto& tensor : operation->ports()) bytes += tensor ? tensor->name.size() : 0;
  }
  return bytes;
}

std::size_t host_bytes(const Lowered& lowered) {
  std::size_t bytes = host_bytes(lowered.values) + host_bytes(lowered.nodes);
  for (const Value& value : lowered.values) bytes += value.tensor.name.size();
  for (const Node& node : lowered.nodes)
    bytes += host_bytes(node.inputs) + host_bytes(node.outputs);
  return bytes;
}

std::size_t host_bytes(const Stage& stage) {
  std::size_t bytes = host_bytes(stage.casts);
  if (stage.chain) bytes += held_by(*stage.chain);
  if (stage.before) bytes += held_by(*stage.before);
  for (const BuiltCast& each : stage.casts) bytes += held_by(each.built);
  return bytes;
}

}  // namespace sailfin::impl
