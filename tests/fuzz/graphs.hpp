#pragma once

#include "fuzz/choices.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::fuzz {

/// One of the registry's, with those of a few changes that the library accepts.
Graph chosen_graph(Choices& choose);

}  // namespace sailfin::fuzz
