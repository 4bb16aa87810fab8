// All that a user may do with a graph that the library has accepted.
#pragma once

#include <stdexcept>
#include <string>

#include "sailfin/sailfin.hpp"

namespace sailfin::fuzz {

inline void require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error{"broken promise: " + promise};
}

/// False if the library refuses, which it must do with a cause that is the caller's.
template <class Work>
bool is_accepted(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    require(error.status() != Status::internal_error,
            std::string{"no internal error, such as "} + error.what());
    return false;
  }
}

/// Whether a run of it takes little time and memory.
bool is_small(sailfin_descriptor graph);

/// Writes, reads, draws, folds and plans it, and runs it if it is small.
void exercise(const Graph& graph);

}  // namespace sailfin::fuzz
