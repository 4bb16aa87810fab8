#pragma once

#include "core/graph.hpp"

namespace sailfin::impl {

/// The same graph with no matrix product, for the engines that have no kernel for one.
std::shared_ptr<const Graph> with_matmuls_as_convolutions(std::shared_ptr<const Graph> graph);

}  // namespace sailfin::impl
