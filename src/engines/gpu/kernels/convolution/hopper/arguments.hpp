// What the host passes to the Hopper convolution kernels. Spatial axes are in the order D, H, W.
#pragma once

#include "chain/arguments.hpp"
#include "convolution/gemm.hpp"

namespace sf {

/// A line is 128 bytes of one pixel's channels, and a slab is what one wgmma covers: 64 lines.
constexpr int line_bytes = 128;
constexpr int line_halves = 64;  ///< 16-bit elements in a line.
constexpr int slab_lines = 64;
constexpr int slab_bytes = slab_lines * line_bytes;
constexpr int warpgroup_threads = 128;
constexpr int most_stages = 16;
/// Barriers come first in shared memory, and the rest is aligned to the swizzle's period.
constexpr int hopper_header_bytes = 1024;

struct alignas(64) TensorMap {
  u64 words[16];
};

/// How finished sums leave shared memory.
enum class Drain : u8 {
  boxes,  ///< The product's rows are the result's pixels, so TMA can store them.
  lines,
  unaligned_lines,  ///< Pixels are not whole granules, so each store takes one element.
  planes,
  paired_planes,  ///< Rows 2i and 2i + 1 share a word.
};

struct PixelArguments {
  PixelProblem problem;
  TensorMap source;
  TensorMap weights;
  TensorMap boxes;  ///< Of the result, for Drain::boxes.
  Divider chunks;   ///< Lines of one group's source channels.
  i64 plane_step;   ///< Of a result that has planes.
  Divider tiles;
  Divider blocks;
  i32 source_bytes;  ///< Of one load.
  i32 source_slots;
  i32 weight_slots;
  i32 staging_slots;  ///< For each warpgroup.
  Drain drain;
  bool shifts;         ///< One load serves all taps along a row.
  bool keeps_columns;  ///< All of a block's tiles have the same.
  bool keeps_weights;  ///< Their ring holds all that a tile reads, and is filled only once.
  void*
      moments;  ///< Partials, with a split for each warpgroup of each block, or else of each tile.
  EpilogueArguments epilogue;
  Formula formula;
};

struct WgradArguments {
  void* sums;  ///< [split][filter][tap][channel, up to pitch]
  TensorMap x;
  TensorMap y;
  PixelStream stream;  ///< Over x.
  Divider chunks;      ///< Lines of one group's channels.
  Divider window[3];   ///< Taps that have loads of their own.
  i32 dilations[3];
  Divider shifts;  ///< Taps along a row that share one load.
  Divider row_tiles;
  Divider column_tiles;
  Divider groups;
  i32 blocks;       ///< Loads that one step of all tiles needs: taps by chunks.
  i32 steps;        ///< Slabs of pixels.
  i32 split_steps;  ///< The last split may have fewer.
  i32 group_channels;
  i32 group_filters;
  i32 taps;
  i32 pitch;
  i32 block_bytes;  ///< Of one load of x.
  i32 slots;
  bool rounds;   ///< The sums are dw itself, in the inputs' type. Otherwise they are f32.
  bool repairs;  ///< The sums are dw itself, and may have met fillers.
  Formula formula;
};

}  // namespace sf
