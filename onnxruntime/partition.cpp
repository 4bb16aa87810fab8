// A node's depth is the most times that a path to it has to leave a region. Neighbours of one depth
// share a region, so no path leaves a region and comes back.
#include "partition.hpp"

#include <algorithm>
#include <numeric>

#include "operators/operators.hpp"

namespace sailfin::onnx {

std::vector<std::vector<std::size_t>> find_regions(std::span<const Node> nodes,
                                                   const std::vector<bool>& is_claimed,
                                                   const std::vector<bool>& is_arithmetic) {
  std::vector<std::size_t> depths(nodes.size());
  std::vector<std::size_t> leaders(nodes.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](std::size_t node) {
    while (leaders[node] != node) node = leaders[node] = leaders[leaders[node]];
    return node;
  };

  for (std::size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::size_t> neighbours;
    for (std::size_t input = 0; input < nodes[i].inputs.size(); ++input) {
      if (!nodes[i].inputs[input].producer) continue;
      const std::size_t producer = *nodes[i].inputs[input].producer;
      const bool can_join =
          is_claimed[i] && (is_arithmetic[producer] || !reads_on_host(nodes[i], input));
      depths[i] =
          std::max(depths[i], depths[producer] + (is_claimed[producer] && !can_join ? 1 : 0));
      if (can_join && is_claimed[producer]) neighbours.push_back(producer);
    }
    for (const std::size_t neighbour : neighbours) {
      if (depths[neighbour] == depths[i]) leaders[leader_of(neighbour)] = leader_of(i);
    }
  }

  std::vector<std::vector<std::size_t>> regions(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (is_claimed[i]) regions[leader_of(i)].push_back(i);
  }
  std::erase_if(regions, [](const auto& region) { return region.empty(); });
  return regions;
}

}  // namespace sailfin::onnx
