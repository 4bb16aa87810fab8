// Which nodes compute only from shapes and small constants. A region works those out on the host as
// it is planned, so they launch nothing and cut nothing.
#pragma once

#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// Shape and Size, which never look at their input's values.
bool reads_only_shape(const Node& node);

/// For each of a graph's nodes, whether it could be worked out so.
std::vector<bool> find_shape_arithmetic(std::span<const Node> nodes);

/// Sets is_on_host in a region's nodes that must be, or that gain by it.
void place_on_host(std::span<Node> nodes);

}  // namespace sailfin::onnx
