#pragma once

#include "core/graph.hpp"

namespace sailfin::impl {

/// Where a concatenation has all the slices of a tensor in order, it takes that tensor instead,
/// which can then be written in its place.
std::shared_ptr<const Graph> with_rejoined_slices(const Graph& graph);

}  // namespace sailfin::impl
