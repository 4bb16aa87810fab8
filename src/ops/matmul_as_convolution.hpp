#pragma once

#include <set>

#include "core/graph.hpp"

namespace sailfin::impl {

/// The same graph with no matrix products but those whose results have the kept uids.
std::shared_ptr<const Graph> with_matmuls_as_convolutions(std::shared_ptr<const Graph> graph,
                                                          const std::set<int64_t>& kept);

}  // namespace sailfin::impl
