// Seeded values that are valid for their use in a graph.
#pragma once

#include "replay/execution.hpp"

namespace sailfin::cli {

/// For the inputs, and the outputs that are added to. Packed weights get their plain values.
Values make_inputs(const Graph& graph, const Outline& outline, std::uint64_t seed);

}  // namespace sailfin::cli
