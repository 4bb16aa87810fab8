// A guess at the rest of a network, of which an eager framework shows one layer at a time.
#pragma once

#include "core/graph.hpp"
#include "ops/convolution.hpp"

namespace sailfin::impl {

/// Null unless that is all the graph is.
const Convolution* lone_convolution(const Graph& graph);

/// The usual layers of a network that goes on from its y, in the same type, layout and direction,
/// down a pyramid of smaller images with more channels.
std::vector<std::shared_ptr<const Graph>> next_layers(const Convolution& first);

}  // namespace sailfin::impl
