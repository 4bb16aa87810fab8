#pragma once

#include "core/graph.hpp"

namespace sailfin::impl {

/// The same graph, with the virtual tensors that convolutions would rather have so channels-last.
std::shared_ptr<const Graph> with_chosen_layouts(const Graph& graph);

}  // namespace sailfin::impl
