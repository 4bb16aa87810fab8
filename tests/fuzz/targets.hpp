// Each takes any bytes, and throws std::logic_error if the library breaks a promise.
#pragma once

#include <vector>

#include "fuzz/choices.hpp"

namespace sailfin::fuzz {

/// C calls in any order, with any values.
void c_calls(Bytes bytes);
/// Graphs that are mostly valid, with odd sizes, windows and strides, which are planned and run.
void graphs(Bytes bytes);
void graph_json(Bytes bytes);
void cache_entry(Bytes bytes);
void dropout_state(Bytes bytes);

// Inputs for a search to start from.
inline std::vector<std::string> c_calls_seeds() { return noise(1000, 1024); }
inline std::vector<std::string> graphs_seeds() { return noise(3000, 256); }
std::vector<std::string> graph_json_seeds();
std::vector<std::string> cache_entry_seeds();
std::vector<std::string> dropout_state_seeds();

}  // namespace sailfin::fuzz
