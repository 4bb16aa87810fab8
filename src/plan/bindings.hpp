// Gives each tensor of a graph its address for one run, and refuses addresses that would do harm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/graph.hpp"

namespace sailfin::impl {

/// The graph's edge at each of an operation's ports.
using PortEdges = InlineVector<std::size_t, max_ports>;
inline constexpr std::size_t no_edge = SIZE_MAX;

inline bool is_aligned(const void* address, std::size_t alignment) {
  return (reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) == 0;
}

class Bindings {
 public:
  /// Places the virtual tensors at the start of the workspace.
  explicit Bindings(const Graph& graph);

  [[nodiscard]] int64_t virtual_bytes() const { return virtual_bytes_; }

  /// Notes which tensors this operation needs kept apart.
  PortEdges add_step(const Operation& operation);

  /// Fills in an address for each edge.
  void resolve(std::span<const sailfin_binding> bindings, void* workspace,
               std::span<void*> addresses) const;

 private:
  struct Footprint {
    Reach bytes;
    bool is_dense;  ///< No other tensor can lie in its gaps.
    int64_t workspace_offset;
  };
  struct EdgePair {
    std::size_t written;
    std::size_t other;
    bool may_coincide;  ///< In place: the same pointer is allowed, but no other overlap.
  };

  void check_apart(EdgePair pair, std::span<void* const> addresses) const;

  const Graph* graph_;
  std::vector<Footprint> footprints_;
  std::vector<EdgePair> apart_;
  int64_t virtual_bytes_ = 0;
};

}  // namespace sailfin::impl
