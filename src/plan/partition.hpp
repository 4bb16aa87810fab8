// Cuts a graph into stages, each of which is one kernel.
#pragma once

#include <optional>

#include "plan/chain_builder.hpp"

namespace sailfin::impl {

/// An anchor, a chain, or an anchor whose first result goes through a chain.
struct Stage {
  const Node* anchor = nullptr;
  std::optional<BuiltChain> chain{};
};

/// Whether the kernel that the operation gets can also run the chain.
using TakesChain = std::function<bool(const Operation&, const Chain&)>;

/// In an order that they can run in. Without `fuse`, no stage serves two operations.
std::vector<Stage> partition(const Lowered& lowered, bool fuse, const TakesChain& takes_chain);

}  // namespace sailfin::impl
