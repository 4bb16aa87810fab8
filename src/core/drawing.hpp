#pragma once

#include <string>

#include "core/graph.hpp"

namespace sailfin::impl {

/// In Graphviz's language: operations are boxes, and virtual tensors label the arrows between them.
std::string draw(const Graph& graph);

}  // namespace sailfin::impl
