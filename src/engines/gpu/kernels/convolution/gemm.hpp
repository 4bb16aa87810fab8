// What the host passes to every kernel that runs a convolution as a GEMM, and to the
// portable ones among them. Spatial axes are in the order D, H, W. A granule is 16 bytes.
#pragma once

#include "chain/arguments.hpp"
#include "convolution/formula.hpp"
#include "scalars.hpp"

namespace sf {

constexpr int granule_bytes = 16;
constexpr int most_phases = 16;

/// Pixels in the order in which a GEMM walks them: across rows, slices and images. Rows may end
/// in a few that have no result.
struct PixelStream {
  Divider extents[3];
  i32 corners[3];  ///< The position that the first pixel reads.
  i32 strides[3];
  i32 axes;  ///< How many the tensor has.
};

/// The taps that meet the results of one phase, in the order of their offsets from the corner.
struct PhaseTaps {
  i32 count;
  i32 first_tap;
  i32 first_offset;
};

/// Dgrad writes every `phases`-th position at a time. Fprop has one phase.
struct PhaseAxis {
  Divider phases;
  PhaseTaps taps[most_phases];
  i32 tap_step;  ///< Like first_tap, in the weights' flattened window.
  i32 offset_step;
  i32 extent;  ///< Of the result, as is the next.
  i32 step;    ///< In granules, or in elements if the result has planes.
};

/// Fprop or dgrad: rows are pixels, and columns are the result's channels.
struct PixelProblem {
  void* result;
  const void* bias;
  PixelStream stream;
  PhaseAxis axes[3];
  i64 split_step;  ///< In elements.
  i32 images;
  i32 image_step;  ///< Like PhaseAxis::step.
  i32 bias_step;
  Divider column_tiles;  ///< Of one group.
  Divider groups;
  Divider splits;
  i32 phases;
  i32 group_depth;    ///< Source channels in a group.
  i32 group_columns;  ///< Result channels in a group.
  i32 columns;        ///< Result channels in all.
  bool partial;       ///< The result is each split's sums, not yet rounded.
};

// ---- tiled.cu ----

constexpr int tiled_threads = 128;
constexpr int tiled_stages = 3;
/// How much of the sum one stage holds, for each row and column.
constexpr int tiled_step_bytes = 64;

/// Shared memory for one operand's stage, padded so that its lines start in different banks. It is
/// "across" if the sum runs across its lines.
constexpr int tiled_line_bytes(bool across, int count, int element_bytes) {
  return across ? (count + 8) * element_bytes : tiled_step_bytes + granule_bytes;
}
constexpr int tiled_stage_bytes(bool across, int count, int element_bytes) {
  return tiled_line_bytes(across, count, element_bytes) *
         (across ? tiled_step_bytes / element_bytes : count);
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

struct TiledPixelArguments {
  const void* source;
  const void* weights;  ///< [group][column][tap][depth]
  PixelProblem problem;
  GranuleTensor layout;  ///< Of the source.
  i32 granules;          ///< In a group's depth.
  i32 weight_lines;      ///< Columns of a group that the weights have.
  u32 weight_line_step;
  u32 weight_tap_step;
  Divider all_phases;
  i32 column_step;  ///< Of a result that is written an element at a time.
  bool writes_elements;
  bool accumulate;
  EpilogueArguments epilogue;
  Formula formula;
};

struct TiledWgradArguments {
  const void* x;
  const void* y;
  void* partials;      ///< [split][filter][tap][channel, in whole granules]
  PixelStream stream;  ///< Over x.
  GranuleTensor x_layout;
  GranuleTensor y_layout;
  Divider granules;  ///< In a group's channels.
  Divider window[3];
  i32 dilations[3];
  Divider row_tiles;
  Divider column_tiles;
  Divider groups;
  i32 rows;  ///< Taps by channels.
  i32 pixels;
  i32 splits;
  i32 group_channels;
  i32 group_filters;
};

}  // namespace sf
