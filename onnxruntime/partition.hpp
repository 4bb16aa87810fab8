#pragma once

#include <numeric>
#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// Disjoint sets of nodes, each known by one of its members.
class Groups {
 public:
  explicit Groups(std::size_t nodes) : leaders_(nodes) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  std::size_t of(std::size_t node) {
    while (leaders_[node] != node) node = leaders_[node] = leaders_[leaders_[node]];
    return node;
  }
  void join(std::size_t a, std::size_t b) { leaders_[of(a)] = of(b); }

 private:
  std::vector<std::size_t> leaders_;
};

/// Groups the claimed nodes into connected regions, of which each can run as one node. `nodes` has
/// producers before their consumers, and so has each region. A value that is read on the host
/// comes from an earlier region, unless it is shape arithmetic.
std::vector<std::vector<std::size_t>> find_regions(std::span<const Node> nodes,
                                                   const std::vector<bool>& is_claimed,
                                                   const std::vector<bool>& is_arithmetic);

}  // namespace sailfin::onnx
