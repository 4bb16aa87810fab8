// What the host passes to batched.cu.
#pragma once

#include "chain/arguments.hpp"

namespace sf {

constexpr int matmul_threads = 256;
constexpr int matmul_batch_axes = 4;
constexpr int matmul_chain_operands = 6;  ///< More would not fit in the epilogue's registers.

/// A block's tile of the result, and how much of K it takes in a step.
struct MatmulTile {
  int rows;
  int columns;
  int depth_bytes;

  // Warps that the tile has no room for take further slices of K.
  [[nodiscard]] constexpr int warps_down() const { return rows < 64 ? 2 : 4; }
  [[nodiscard]] constexpr int slices() const { return matmul_threads / 32 / (2 * warps_down()); }
  /// In floats. The padding spares bank conflicts, as does the next one's.
  [[nodiscard]] constexpr int sums_pitch() const { return columns + 8; }

  /// In bytes, for an operand of so many lines that lies in shared memory as it does in global.
  [[nodiscard]] constexpr int pitch(int lines, bool is_k_major, int size) const {
    return is_k_major ? depth_bytes + 16 : (lines + 8) * size;
  }
  [[nodiscard]] constexpr int staged_bytes(int lines, bool is_k_major, int size) const {
    return (is_k_major ? lines : depth_bytes / size) * pitch(lines, is_k_major, size);
  }
};

/// A's lines are the result's rows, and B's its columns. Steps are in elements.
struct MatmulOperand {
  i64 line_step;
  i64 depth_step;
  i64 batch_steps[matmul_batch_axes];
  i32 lines;
  float scale;  ///< Unless it is in memory.
};

struct MatmulArguments {
  const void* data[2];
  const void* scales[2];
  MatmulOperand operands[2];
  i32 depth;
  Divider column_tiles;
  Divider row_tiles;
  Divider batch[matmul_batch_axes];
  i64 chain_steps[matmul_chain_operands][matmul_batch_axes + 1];  ///< The last is for rows.
  ChainArguments chain;
};

}  // namespace sf
