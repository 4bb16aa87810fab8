// Splits a graph into what depends only on constants and what does not.
#pragma once

#include <memory>
#include <span>

#include "core/graph.hpp"

namespace sailfin::impl {

struct Folded {
  std::shared_ptr<const Graph> setup;  ///< Null if it would be empty.
  std::shared_ptr<const Graph> step;
};

Folded fold(const Graph& graph, std::span<const int64_t> constant_uids, DeviceKind device);

}  // namespace sailfin::impl
