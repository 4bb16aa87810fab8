// What the host passes to the Hopper convolution kernels. Spatial axes are in the order D, H, W.
#pragma once

#include "scalars.hpp"

namespace sf {

/// A line is 128 bytes of one pixel's channels, and a slab is what one wgmma covers: 64 lines.
constexpr int line_bytes = 128;
constexpr int line_elements = 64;
constexpr int slab_lines = 64;
constexpr int slab_bytes = slab_lines * line_bytes;
constexpr int warpgroup_threads = 128;
constexpr int most_ring_slots = 16;
constexpr int most_phases = 8;
/// Barriers come first in shared memory, and the rest is aligned to the swizzle's period.
constexpr int hopper_header_bytes = 1024;

struct alignas(64) TensorMap {
  u64 words[16];
};

/// Pixels in the order in which the copy engine walks them: across rows, slices and images. Rows
/// may end in a few that exist only so that taps can shift along the row.
struct PixelStream {
  Divider extents[3];
  i32 corners[3];  ///< The position that the first pixel reads.
  i32 strides[3];
  i32 axes;  ///< How many the tensor map has.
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
  i32 step;    ///< In units of 8 elements.
};

struct PixelArguments {
  void* result;  ///< Or f32 partial sums.
  const void* bias;
  TensorMap source;
  TensorMap weights;
  TensorMap boxes;  ///< Of the result, if stores_boxes.
  PixelStream stream;
  PhaseAxis axes[3];
  i32 images;
  i32 image_step;  ///< Like PhaseAxis::step, as is the next.
  i32 share_step;
  i32 bias_step;
  Divider column_tiles;  ///< Of one group.
  Divider groups;
  Divider shares;
  Divider chunks;  ///< Lines of one group's source channels.
  i32 items;
  i32 phases;
  i32 group_depth;    ///< Source channels in a group.
  i32 group_columns;  ///< Result channels in a group.
  i32 columns;        ///< Result channels in all.
  i32 source_bytes;   ///< Of one load.
  i32 source_slots;
  i32 weight_slots;
  i32 staging_slots;  ///< For each warpgroup.
  bool stores_boxes;
  bool shifts;  ///< One load serves all taps along a row.
};

struct WeightArguments {
  float* partials;  ///< [share][filter][tap][channel, up to pitch]
  TensorMap wide;
  TensorMap narrow;
  PixelStream stream;  ///< Over the wide tensor.
  Divider chunks;      ///< Lines of one group's channels.
  Divider window[3];   ///< Taps that have loads of their own.
  i32 dilations[3];
  Divider shifts;  ///< Taps along a row that share one load.
  Divider row_tiles;
  Divider column_tiles;
  Divider groups;
  i32 blocks;  ///< Loads that one step of all tiles needs: taps by chunks.
  i32 steps;   ///< Slabs of pixels.
  i32 shares;
  i32 group_channels;
  i32 group_filters;
  i32 taps;
  i32 pitch;
  i32 block_bytes;  ///< Of one load of the wide tensor.
  i32 slots;
};

}  // namespace sf
