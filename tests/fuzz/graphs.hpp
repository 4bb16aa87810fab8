#pragma once

#include <optional>

#include "fuzz/choices.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::fuzz {

/// None if the library refuses what was chosen.
std::optional<Graph> chosen_graph(Choices& choose);

}  // namespace sailfin::fuzz
