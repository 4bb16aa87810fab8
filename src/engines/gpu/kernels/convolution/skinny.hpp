// What the host passes to skinny.cu.
#pragma once

#include "chain/arguments.hpp"

namespace sf {

constexpr int skinny_threads = 512;  ///< At most.
constexpr int skinny_side_bits = 2;
constexpr int skinny_side = 1 << skinny_side_bits;  ///< Of a thread's square of sums.
constexpr int skinny_batch = 4;  ///< A thread's loads are skipped so many at a time.
/// The most of each factor, by one thread.
template <int ElementBytes>
constexpr int skinny_loads = ElementBytes == 8 ? 12 : 24;

/// Element i lies at i * step + i / plane * leap. Only pixels leap, from one image to the next.
struct SkinnyAxis {
  i32 extent;
  i32 step;
  i32 leap;
};

/// A's lines are the result's rows, and B's its columns.
struct SkinnyFactor {
  SkinnyAxis lines;
  SkinnyAxis depth;
  i32 tile_bits;  ///< Of the lines that a block takes.
  /// Neighbouring threads take neighbouring elements: these find a thread's line and depth.
  i32 line_shift;
  i32 depth_shift;
  i32 depth_threads;  ///< That share a line.
  i32 loads;          ///< By each, in whole batches.
  i32 staged_step;    ///< From one of those to the next.
  i32 staged_offset;  ///< Elements into shared memory, where it lies as [depth][pitch].
  i32 pitch;
};

struct SkinnyArguments {
  const void* factor_data[2];
  void* result;
  const void* bias;
  void* row_sums;  ///< Of A, if wanted: wgrad's bias gradient.
  SkinnyFactor factors[2];
  SkinnyAxis result_rows;
  i32 column_step;  ///< Of the result.
  i32 bias_step;    ///< Or that of the row sums.
  i32 slice_bits;
  Divider plane;
  Divider column_tiles;
  bool stores_packs;
  bool accumulate;
  EpilogueArguments epilogue;
};

}  // namespace sf
