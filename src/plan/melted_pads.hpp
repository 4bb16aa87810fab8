#pragma once

#include "core/graph.hpp"

namespace sailfin::impl {

/// The graph without the zero pads that convolutions can do themselves: one that only fprop and
/// wgrad read, and the crop of what a dgrad writes. It is the same graph if there are none.
std::shared_ptr<const Graph> with_melted_pads(std::shared_ptr<const Graph> graph);

}  // namespace sailfin::impl
