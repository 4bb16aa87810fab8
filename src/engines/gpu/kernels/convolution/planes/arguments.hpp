// What the host passes to the kernels that multiply narrow groups in planes, where they lie.
#pragma once

#include "convolution/gemm.hpp"

namespace sf {

constexpr int planes_threads = 128;
/// In fprop and dgrad, a thread has this many pixels.
constexpr int planes_thread_pixels = 4;

/// Shared floats for one tap of a tile's weights, so that they can be read four at a time.
constexpr int planes_tap_floats(int weights) { return (weights + 3) / 4 * 4; }

/// Steps are in elements.
struct PlanesTensor {
  i32 image_step;
  i32 channel_step;
  i32 steps[3];
  i32 extents[3];
};

/// A slice is the result's channels of one tile, and a chunk is the part of a group's depth that a
/// tile takes at a time.
struct PlanesPixelArguments {
  const void* source;
  const void* weights;
  PixelProblem problem;  ///< Its result has planes. Its tiles, groups and splits are not used.
  PlanesTensor layout;   ///< Of the source.
  i32 result_channel_step;
  i32 weight_group_step;
  i32 weight_column_step;
  i32 weight_depth_step;
  i32 weight_tap_step;
  Divider taps;
  Divider chunks;
  Divider group_columns;
  Divider phases;
  Divider pixel_blocks;
  i32 slices;
  i32 block_slices;
  bool accumulate;
};

struct PlanesWeightArguments {
  const void* x;
  const void* y;
  void* partials;      ///< [split][filter][tap][channel]
  PixelStream stream;  ///< Over x.
  PlanesTensor x_layout;
  PlanesTensor y_layout;
  Divider window[3];
  i32 dilations[3];
  Divider tap_tiles;
  Divider chunks;
  Divider slices;
  Divider group_filters;
  i32 group_channels;
  i32 filters;
  i32 taps;
  i32 pixels;
  i32 split_pixels;
};

}  // namespace sf
