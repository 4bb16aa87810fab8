// Gives each tensor of a graph its address for one run, and refuses addresses that would do harm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/memory.hpp"

namespace sailfin::impl {

inline bool is_aligned(const void* address, std::size_t alignment) {
  return (reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) == 0;
}

/// All that it is made from must outlive it.
class Bindings {
 public:
  Bindings(const Graph& graph, const Lowered& lowered, std::span<const std::vector<Use>> stages);

  [[nodiscard]] int64_t virtual_bytes() const { return memory_.virtual_bytes; }
  [[nodiscard]] int64_t scratch_offset(std::size_t stage) const {
    return memory_.scratch_offsets[stage];
  }

  /// Whether the host can look at it before anything runs.
  [[nodiscard]] bool is_given(std::size_t value) const;

  /// Fills in an address for each of the graph's edges that is not virtual. `room` has as many
  /// places.
  void resolve(std::span<const sailfin_binding> bindings, std::span<void*> addresses,
               std::span<std::size_t> room) const;

  [[nodiscard]] void* address_of(const Use& use, std::span<void* const> addresses,
                                 void* workspace) const;

 private:
  struct Footprint {
    Reach bytes;
    bool is_dense;  ///< No other tensor can lie in its gaps.
  };

  [[nodiscard]] bool may_take_over(std::size_t written, std::size_t input) const;
  void check_apart(std::size_t written, std::size_t other, std::span<void* const> addresses) const;

  const Graph& graph_;
  const Lowered& lowered_;
  std::span<const std::vector<Use>> stages_;
  Memory memory_;
  std::vector<Footprint> footprints_;
};

}  // namespace sailfin::impl
