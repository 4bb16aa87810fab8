// A node's depth is the most times that a path to it has to leave a region. Neighbours of one depth
// share a region, so no path leaves a region and comes back.
#include "partition.hpp"

#include <algorithm>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

/// A region that only one other reads becomes a part of that one, as work on a model's input that
/// waits for a node which falls back does.
void join_feeders(std::span<const Node> nodes, const auto& can_join, Groups& regions) {
  std::map<std::size_t, std::set<std::size_t>> readers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (std::size_t input = 0; input < nodes[i].inputs.size(); ++input) {
      const auto from = nodes[i].inputs[input].producer;
      if (from && regions.of(*from) != regions.of(i))
        readers[regions.of(*from)].insert(can_join(i, input) ? regions.of(i) : SIZE_MAX);
    }
  }
  for (const auto& [region, others] : readers) {
    if (others.size() == 1 && *others.begin() != SIZE_MAX) regions.join(region, *others.begin());
  }
}

}  // namespace

std::vector<std::vector<std::size_t>> find_regions(std::span<const Node> nodes,
                                                   const std::vector<bool>& is_claimed,
                                                   const std::vector<bool>& is_arithmetic) {
  const auto can_join = [&](std::size_t i, std::size_t input) {
    const std::size_t producer = nodes[i].inputs[input].producer.value();
    return is_claimed[i] && is_claimed[producer] &&
           (is_arithmetic[producer] || !reads_on_host(nodes[i], input));
  };
  std::vector<std::size_t> depths(nodes.size());
  Groups groups{nodes.size()};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::size_t> neighbours;
    for (std::size_t input = 0; input < nodes[i].inputs.size(); ++input) {
      if (!nodes[i].inputs[input].producer) continue;
      const std::size_t producer = *nodes[i].inputs[input].producer;
      const bool joins = can_join(i, input);
      depths[i] = std::max(depths[i], depths[producer] + (is_claimed[producer] && !joins ? 1 : 0));
      if (joins) neighbours.push_back(producer);
    }
    for (const std::size_t neighbour : neighbours) {
      if (depths[neighbour] == depths[i]) groups.join(neighbour, i);
    }
  }
  join_feeders(nodes, can_join, groups);

  std::vector<std::vector<std::size_t>> regions(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (is_claimed[i]) regions[groups.of(i)].push_back(i);
  }
  std::erase_if(regions, [](const auto& region) { return region.empty(); });
  return regions;
}

}  // namespace sailfin::onnx
