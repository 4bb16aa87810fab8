// Loops that each do several of an f32 chain's instructions in registers. They read and write no
// further than a row's end, so they work on tensors in place.
#pragma once

#include <span>

#include "engines/cpu/chain/loops.hpp"

namespace sailfin::impl::cpu {

struct FusedLoop {
  static constexpr std::size_t most_leaves = 8;
  static constexpr std::size_t large_leaves = 2;  ///< The first ones.

  /// A call, or else a leaf: one of the loop's arguments. A level one has one value for each row.
  struct Node {
    bool is_call = false;
    Function function = Function::cast;
    std::uint8_t leaf = 0;
    bool is_level = false;
  };

  /// Of the terms of each of its sums in turn, and then of any value. A call's arguments follow it.
  std::span<const Node> nodes;
  ValueLoop value = nullptr;
  SumLoop sum = nullptr;  ///< A tile's sums are in f32.
  bool sums_along_rows = false;
  std::size_t sums = 0;
};

/// Those of fused_forms.hpp, for the SIMD target that is in use now. The first that fits is best.
/// Their values and large leaves have that type. Only f32 and, on most targets, bf16 have any.
std::span<const FusedLoop> fused_loops(DType type);

}  // namespace sailfin::impl::cpu
