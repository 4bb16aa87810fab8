// Cuts a graph into stages, each of which is one kernel.
#pragma once

#include <optional>

#include "plan/chain_builder.hpp"

namespace sailfin::impl {

struct BuiltCast {
  Cast cast;
  BuiltChain built;
};

/// A chain by itself, a batch of casts, or an anchor. That may get its first input from one chain,
/// and give its first result to another.
struct Stage {
  const Node* anchor = nullptr;
  std::optional<BuiltChain> chain{};
  std::optional<BuiltChain> before{};
  std::vector<BuiltCast> casts{};
};

/// Whether the kernel that the anchor gets can also run the chains. With no anchor: whether a chain
/// with totals is worth running as one kernel.
using TakesChain = std::function<bool(const Stage&)>;

/// In an order that they can run in. Without `fuse`, no stage serves two operations.
std::vector<Stage> partition(const Lowered& lowered, bool fuse, const TakesChain& takes_chain);

}  // namespace sailfin::impl
