#pragma once

#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// Groups the claimed nodes into connected regions, of which each can run as one node. `nodes` has
/// producers before their consumers, and so has each region. A value that is read on the host
/// comes from an earlier region, unless it is shape arithmetic.
std::vector<std::vector<std::size_t>> find_regions(std::span<const Node> nodes,
                                                   const std::vector<bool>& is_claimed,
                                                   const std::vector<bool>& is_arithmetic);

}  // namespace sailfin::onnx
