// What the host passes to the kernels of tiled.cu.
#pragma once

#include "convolution/gemm.hpp"

namespace sf {

/// A thread has registers for 128 sums.
constexpr int tiled_threads(int rows, int columns) {
  return rows * columns > 128 * 128 ? 256 : 128;
}

/// How many blocks a multiprocessor has registers for.
constexpr int tiled_resident_blocks(int rows, int columns) {
  return rows * columns >= 128 * 128 ? 128 * 256 / (rows * columns) : rows + columns > 128 ? 3 : 4;
}

/// How many of a block's warps lie side by side, on tensor cores. None takes more than 64 by 64.
constexpr int mma_warps_across(int rows, int columns) {
  return columns > 64 ? columns / 64 : columns == 64 && rows <= 128 ? 2 : 1;
}

/// Elements for a column of a tile that is staged in shared memory, after each row's place.
constexpr int tiled_column_pitch(int rows, int element_bytes) {
  return rows + (element_bytes == 2 ? 2 : 1);
}

/// A tensor whose channels are adjacent. Steps are in granules.
struct GranuleTensor {
  u32 image_step;
  u32 steps[3];
  i32 extents[3];
  i32 channels;
};

struct Im2colAxis {
  u64 before_unit;  ///< The lowest bit of one field of the bounds, as is the next.
  u64 beyond_unit;
  u64 tap_bounds;  ///< What one more tap adds to the bounds.
  u32 tap_step;    ///< And to the offset.
  i32 span;        ///< Of the taps, in positions.
};

/// A tensor that is read through windows. One word, the bounds, tells whether a tap of a window
/// lies in it. For each axis it has two counters, which overflow into a guard bit if the tap is
/// before the tensor or beyond it. So the test is one addition and one mask, for any geometry.
struct Im2col {
  GranuleTensor tensor;
  Im2colAxis axes[3];
  u64 guards;
};

struct TiledPixelArguments {
  const void* source;
  const void* weights;  ///< [group][column][tap][depth]
  PixelProblem problem;
  Im2col windows;            ///< Over the source.
  Divider granules;          ///< In a group's depth.
  Divider tap_counts[3][2];  ///< A phase with any taps has one of two counts along an axis.
  i32 weight_lines;          ///< Columns of a group that the weights have.
  u32 weight_line_step;
  u32 weight_tap_step;
  Divider all_phases;
  u32 jobs;         ///< Tiles by splits. There may be fewer blocks, if the epilogue overlaps.
  i32 column_step;  ///< Of a result that is written an element at a time.
  bool writes_elements;
  EpilogueArguments epilogue;
  Formula formula;
};

struct TiledWgradArguments {
  const void* x;
  const void* y;
  void* partials;      ///< [split][filter][tap][channel, in whole granules]
  PixelStream stream;  ///< Over x, as is the next.
  Im2col windows;
  GranuleTensor y_layout;
  Divider granules;  ///< In a group's channels.
  Divider window[3];
  Divider row_tiles;
  Divider column_tiles;
  i32 groups;
  i32 rows;  ///< Taps by channels.
  i32 pixels;
  Divider tile_steps;   ///< Of K, perhaps with some to spare.
  Divider block_steps;  ///< Each block takes so many, of one tile after another.
  Divider interleaved;  ///< Neighbouring blocks take every `splits`-th share, so many in a row.
  i32 all_steps;
  i32 splits;
  i32 group_channels;
  i32 group_filters;
};

}  // namespace sf
