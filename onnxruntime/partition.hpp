#pragma once

#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// Groups the claimed nodes into connected regions, of which each can run as one node. `nodes` has
/// producers before their consumers, and so has each region.
std::vector<std::vector<std::size_t>> find_regions(std::span<const Node> nodes,
                                                   const std::vector<bool>& is_claimed);

}  // namespace sailfin::onnx
