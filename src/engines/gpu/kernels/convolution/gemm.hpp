// What the host passes to every kernel that runs a convolution as a GEMM. Spatial axes are in the
// order D, H, W. A granule is 16 bytes.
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

}  // namespace sf
