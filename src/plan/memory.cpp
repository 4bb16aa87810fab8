#include "plan/memory.hpp"

#include <algorithm>
#include <queue>

#include "plan/occupancy.hpp"

namespace sailfin::impl {
namespace {

/// Tensors start at whole cache lines, if the workspace does.
constexpr int64_t placement_bytes = 256;

int64_t rounded_up(int64_t bytes) {
  return checked_add(bytes, placement_bytes - 1, "the workspace") / placement_bytes *
         placement_bytes;
}

/// A slice or a permutation is shifted against the other tensors, so it is not element for element.
void add_use(std::vector<Use>& uses, const Lowered& lowered, std::size_t value, bool writes,
             bool is_elementwise) {
  const auto elements = [&](std::size_t of) { return lowered.values[of].tensor.elements(); };
  const bool is_whole = value != no_value && !lowered.values[value].is_shuffled &&
                        elements(value) == elements(lowered.values[value].storage);
  uses.push_back({value, writes, is_elementwise && is_whole});
}

/// Whether a port is either end of a pair that may be the same memory.
bool is_in_place(std::span<const PortSpec> ports, std::size_t port) {
  return ports[port].in_place_of != 0 ||
         std::ranges::count(ports, ports[port].id, &PortSpec::in_place_of) > 0;
}

void add_anchor_uses(std::vector<Use>& uses, const Stage& stage, const Graph& graph,
                     const Lowered& lowered) {
  const Operation& operation = *stage.anchor->operation;
  const std::span<const PortSpec> ports = operation.spec().ports;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    const std::size_t value =
        operation.has(port) ? graph.edge_of(operation.tensor(port)) : no_value;
    const bool is_chained = (stage.chain && value == stage.anchor->outputs.front()) ||
                            (stage.before && value == stage.anchor->inputs.front());
    add_use(uses, lowered, is_chained ? no_value : value, operation.writes(port),
            is_in_place(ports, port));
  }
}

/// An operand that broadcasts is read again after other elements have been written.
bool is_used_once(const Chain& chain, std::size_t operand) {
  return !chain.is_visited(operand) || chain.operands[operand].extents == chain.extents;
}

void add_chain_uses(std::vector<Use>& uses, const BuiltChain& built, const Lowered& lowered) {
  const Chain& chain = built.chain;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    const std::size_t role = chain.moments ? i - chain.moments->first_operand : no_value;
    const bool is_running =
        chain.moments && chain.moments->has_running &&
        (role == Chain::Moments::running_mean || role == Chain::Moments::running_variance);
    add_use(uses, lowered, built.values[i], !chain.is_read(i) && !is_running,
            is_used_once(chain, i));
  }
}

}  // namespace

std::vector<Use> uses_of(const Stage& stage, const Graph& graph, const Lowered& lowered) {
  std::vector<Use> uses;
  if (stage.anchor != nullptr) add_anchor_uses(uses, stage, graph, lowered);
  if (stage.chain) add_chain_uses(uses, *stage.chain, lowered);
  for (std::size_t i = 0; stage.before && i < stage.before->values.size(); ++i) {
    const Chain& chain = stage.before->chain;
    // These are read as often as the anchor reads its first input.
    add_use(uses, lowered, chain.is_read(i) ? stage.before->values[i] : no_value, false,
            is_in_place(stage.anchor->operation->spec().ports, 0) && is_used_once(chain, i));
  }
  for (const BuiltCast& each : stage.casts) {
    uses.push_back({each.built.values[0], false});
    uses.push_back({each.built.values[1], true});
  }
  return uses;
}

Reach byte_reach(const Tensor& tensor) {
  const Reach reach = tensor.reach();
  return {reach.begin * size_of(tensor.type), reach.end * size_of(tensor.type)};
}

Memory::Memory(const Lowered& lowered, std::span<const std::vector<Use>> stages)
    : lifetimes(lowered.values.size()), scratch_offsets(stages.size()) {
  struct Block {
    std::size_t storage;
    int64_t before;  ///< Its pointer.
    int64_t bytes;
  };
  std::vector<Block> blocks;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (const Use& use : stages[stage]) {
      if (use.value == no_value) continue;
      const std::size_t storage = lowered.values[use.value].storage;
      Lifetime& lifetime = lifetimes[storage];
      lifetime.last_use = stage;
      if (!use.writes || lifetime.first_write != Lifetime::never) continue;
      lifetime.first_write = stage;
      if (!lowered.values[storage].is_virtual) continue;
      const Reach reach = byte_reach(lowered.values[storage].tensor);
      const int64_t before = rounded_up(-reach.begin);
      blocks.push_back(
          {storage, before, checked_add(before, rounded_up(reach.end), "the workspace")});
    }
  }

  // The largest first, each in the lowest gap that those alive with it leave.
  std::ranges::stable_sort(blocks, std::greater{}, &Block::bytes);
  if (blocks.empty()) return;
  Occupancy occupancy{stages.size()};
  for (const Block& block : blocks) {
    Lifetime& own = lifetimes[block.storage];
    const int64_t begin = occupancy.claim(own.first_write, own.last_use, block.bytes);
    own.workspace_offset = begin + block.before;
    virtual_bytes = std::max(virtual_bytes, begin + block.bytes);
  }

  std::ranges::sort(blocks, {},
                    [&](const Block& block) { return lifetimes[block.storage].first_write; });
  std::priority_queue<std::pair<int64_t, std::size_t>> alive;  // Each one's end, and its last use.
  auto next = blocks.begin();
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (; next != blocks.end() && lifetimes[next->storage].first_write == stage; ++next) {
      const Lifetime& own = lifetimes[next->storage];
      alive.emplace(own.workspace_offset - next->before + next->bytes, own.last_use);
    }
    while (!alive.empty() && alive.top().second < stage) alive.pop();
    if (!alive.empty()) scratch_offsets[stage] = alive.top().first;
  }
}

}  // namespace sailfin::impl
