// The values that cross between a GPU and the host, because nodes fall back.
#pragma once

#include <set>
#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// An island is connected regions with no heavy node or large tensor, that both read nodes which
/// fall back and are read by them. This drops those without which fewer values cross.
void drop_islands(std::span<const Node> nodes, const std::vector<bool>& is_arithmetic,
                  std::vector<bool>& is_claimed, std::vector<std::string>& reasons);

/// The operators of the nodes that lie on a path from one region to another, and that are refused
/// for themselves, rather than for their neighbours.
std::set<std::string> operators_between(std::span<const Node> nodes,
                                        const std::vector<bool>& is_claimed,
                                        const std::vector<bool>& could_claim);

}  // namespace sailfin::onnx
