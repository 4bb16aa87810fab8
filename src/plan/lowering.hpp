// A whole graph, with each operation decomposed as far as it goes.
#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

struct Lowered {
  /// Without `expand`, every operation is an anchor. With `fuse`, products scale their operands.
  Lowered(const Graph& graph, bool expand, bool fuse, bool for_cpu = false);

  std::vector<Value> values;  ///< The graph's edges come first.
  std::vector<Node> nodes;    ///< In order, and only those that matter to a result.
  std::size_t edges;
};

}  // namespace sailfin::impl
