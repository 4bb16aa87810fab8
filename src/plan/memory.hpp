// Where a plan's tensors lie: virtual ones share the workspace by lifetime, and the rest are bound.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "plan/partition.hpp"

namespace sailfin::impl {

inline constexpr std::size_t max_stage_ports =
    std::max(max_ports + 2 * Chain::most_operands, 2 * Cast::most_in_batch);

/// What a stage does with one of its ports: the anchor's, and then the chains' operands.
struct Use {
  std::size_t value = no_value;
  bool writes = false;
  /// Such ports may have the same memory, since each element is read before it is written.
  bool is_elementwise = false;
};

std::vector<Use> uses_of(const Stage& stage, const Graph& graph, const Lowered& lowered);

/// In stages.
struct Lifetime {
  static constexpr std::size_t never = SIZE_MAX;

  std::size_t first_write = never;
  std::size_t last_use = 0;
  int64_t workspace_offset = 0;  ///< Of a virtual tensor's element whose indices are all zero.
};

struct Memory {
  Memory(const Lowered& lowered, std::span<const std::vector<Use>> stages);

  std::vector<Lifetime> lifetimes;  ///< For each value that is a storage.
  int64_t virtual_bytes = 0;
  /// For each stage, where the tensors that are alive end. Its kernel's own room begins there.
  std::vector<int64_t> scratch_offsets;
};

/// From its pointer.
Reach byte_reach(const Tensor& tensor);

}  // namespace sailfin::impl
