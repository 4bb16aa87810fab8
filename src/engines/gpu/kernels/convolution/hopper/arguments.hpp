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
constexpr int most_cluster = 8;
/// Barriers and the schedule come first in shared memory, and the rest is aligned to the swizzle's
/// period.
constexpr int hopper_header_bytes = 3072;
/// Wgrad's sums leave through shared memory. A filter's 64 of them are padded to spare the banks.
constexpr int staged_sums_pitch = slab_lines + 4;

/// TMA is slow to fill lines with zeros, so few channels get short ones.
constexpr int source_line_bytes(int quarters, bool planar) {
  return quarters <= 2 && !planar ? line_bytes / 2 : line_bytes;
}
/// Weights that are summed across their lines have the columns along them.
constexpr int weight_line_bytes(bool across, int columns, int source_line) {
  return !across ? source_line : columns <= line_halves / 2 ? line_bytes / 2 : line_bytes;
}

/// Whether a tile is small enough that one block can take in a whole cluster's sums.
constexpr bool sums_in_cluster(int slabs, int columns) { return slabs == 1 && columns <= 128; }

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

/// Who works out what. The blocks of a cluster either share weights or split a tile's sum.
struct Schedule {
  Divider cluster;
  Divider clusters;
  Divider tiles;
  Divider units;   ///< Of a tile's sum.
  Divider spread;  ///< 1, or the phases if each counts as a tile.
  Divider rounds;  ///< The phases, or else 1.
  i32 warpgroups;  ///< Those that multiply.
  i32 tile_rows;
  i32 sharers;  ///< Blocks that each load a part of the weights, for all. Each has its own rows.
};

/// Partial moments: [split][quantity][image][column]. A warpgroup's rows of one tile are a band,
/// and an image's splits are its first bands.
struct MomentArguments {
  void* partials;
  Divider image_rows;  ///< For moments over the batch, all rows count as one image.
  Divider band_rows;
  i32 images;
  i32 splits;
  bool keeps_columns;  ///< All of a block's tiles have the same, so they share their split.
};

struct PixelArguments {
  PixelProblem problem;
  TensorMap source;
  TensorMap weights;
  TensorMap boxes;  ///< Of the result, for Drain::boxes.
  Schedule schedule;
  Divider chunks;    ///< Lines of one group's source channels.
  i64 plane_step;    ///< Of a result that has planes.
  i32 rows;          ///< Of the GEMM.
  i32 source_bytes;  ///< Of one load.
  i32 stages;        ///< Each has weights, and the first of a load's has the source too.
  i32 source_stride;
  i32 source_ring_bytes;
  i32 weight_bytes;   ///< Of all their slots.
  i32 stage_taps;     ///< The most that one has.
  i32 staging_slots;  ///< For each warpgroup.
  Drain drain;
  bool is_flat;        ///< The source is a plain matrix, and its map has boxes.
  bool shifts;         ///< One load serves all taps along a row.
  bool keeps_weights;  ///< Their slots hold all that a tile reads, and are filled only once.
  /// Each block asks for a piece of the weights while earlier kernels still run.
  const void* prefetched;
  i32 prefetched_bytes;
  i32 prefetch_piece;
  MomentArguments moments;
  EpilogueArguments epilogue;
  Formula formula;
};

/// A load of x is a block: a line for each pixel. A unit is a block as one tap reads it, and a slab
/// of the GEMM's rows is one unit, or two of short lines.
struct WgradArguments {
  void* sums;  ///< [split][filter][tap][channel, up to pitch]
  TensorMap x;
  TensorMap y;
  PixelStream stream;  ///< Over x.
  Divider chunks;      ///< Lines of one group's channels.
  Divider window[3];   ///< Taps that have loads of their own.
  i32 dilations[3];
  Divider shifts;  ///< Taps along a row that share one load.
  /// A cluster's blocks differ in one of these: row tiles share y, column tiles share x, and
  /// splits add up their sums.
  Divider cluster_rows;
  Divider cluster_columns;
  Divider cluster_splits;
  Divider row_tiles;  ///< In clusters, as is the next.
  Divider column_tiles;
  Divider groups;
  i32 warpgroups;  ///< Those that multiply.
  i32 x_line;      ///< In bytes.
  i32 tile_blocks;
  i32 blocks;       ///< Loads that one step of all tiles needs: taps by chunks.
  i32 steps;        ///< Slabs of pixels.
  i32 split_steps;  ///< The last splits may have fewer.
  i32 group_channels;
  i32 group_filters;
  i32 taps;
  i32 pitch;
  i32 block_bytes;  ///< Of one load of x.
  i32 slots;
  bool is_flat;  ///< Both are plain matrices, and their maps have boxes.
  bool rounds;   ///< The sums are dw itself, in the inputs' type. Otherwise they are f32.
  bool repairs;  ///< The sums are dw itself, and may have met fillers.
  Formula formula;
};

}  // namespace sf
