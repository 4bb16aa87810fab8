#pragma once

#include <vector>

#include "core/graph.hpp"

namespace sailfin::impl {

/// For each edge: whether it is a virtual tensor that convolutions would rather have channels-last.
std::vector<bool> edges_to_make_channels_last(const Graph& graph);

}  // namespace sailfin::impl
