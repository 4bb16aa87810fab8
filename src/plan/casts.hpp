// Gathers casts of a graph's inputs, such as a network's weights, so that one kernel does many.
#pragma once

#include "plan/partition.hpp"

namespace sailfin::impl {

/// Each batch takes the place of its first member.
std::vector<Stage> batch_casts(std::vector<Stage> stages, const Graph& graph,
                               const Lowered& lowered);

}  // namespace sailfin::impl
