// A guess at the rest of a network, of which an eager framework shows one layer at a time.
#pragma once

#include "core/graph.hpp"

namespace sailfin::impl {

/// If the graph is one convolution: the usual layers of a network that goes on from its y, in the
/// same type, layout and direction, down a pyramid of smaller images with more channels.
std::vector<std::shared_ptr<const Graph>> next_layers(const Graph& graph);

}  // namespace sailfin::impl
