// Which of a graph's nodes the provider takes, and which of them run together.
#pragma once

#include <set>
#include <span>

#include "node.hpp"

namespace sailfin::onnx {

struct Terms {
  bool can_fall_back = true;
  bool is_on_cpu = true;
  bool is_in_subgraph = false;
  bool can_fuse = true;
};

struct Claims {
  std::vector<std::vector<std::size_t>> fused{};  ///< Regions that each become one node.
  std::vector<std::size_t> single{};              ///< Nodes that stay, and get a kernel of ours.
  std::vector<std::string> reasons{};             ///< For each node that falls back, why.
  /// On a GPU, the operators for which tensors go to the host and back.
  std::set<std::string> between{};
};

/// `nodes` has producers before their consumers. Only free ones are claimed.
Claims choose_claims(std::span<const Node> nodes, const std::vector<bool>& is_free, Terms terms);

}  // namespace sailfin::onnx
