// What the host passes to the pooling kernels.
#pragma once

#include "chain/arguments.hpp"

namespace sf {

constexpr int pool_max_axes = 5;
constexpr int pool_max_tiled_axes = 3;
constexpr int pool_max_threads = 256;
constexpr int pool_max_team_threads = 512;
/// Packs that one thread of a planes kernel has in flight.
constexpr int plane_batch = 4;

/// The tensors of a launch.
enum PoolSlot {
  source_slot,  ///< x forward, dy backward.
  result_slot,  ///< y forward, where it may be null; dx backward.
  side_slot,    ///< Indices, or the y that Lp backward reads.
  x_slot,       ///< x, where backward reads it.
  pool_slots
};

/// The first member of every kernel's arguments, so that a run can fill it in.
struct PoolPointers {
  void* slots[pool_slots];
  void* scratch;
};

struct PoolAxis {
  Divider input;
  Divider output;
  Divider stride;
  Divider dilation;
  Divider window;
  i64 pad;
  i64 padded_end;
  i64 index_step;
};

struct PoolGeometry {
  PoolAxis axes[pool_max_axes];
  i64 plane_index_step;
  double p;
  double divisor;  ///< Zero unless fixed.
  int strip;       ///< Steps that one item takes along the first axis.

  bool count_pads;
  bool position_indices;  ///< Indices count positions, not taps.
};

struct PoolStrides {
  i64 batch;
  i64 channel;
  i64 axes[pool_max_axes];
};

/// Threads count through (batch, outer groups, items along each axis, inner groups). A group is one
/// pack of channels, and one of the two group counts is 1.
struct PoolDirectArguments {
  PoolPointers pointers;
  PoolGeometry geometry;
  PoolStrides strides[pool_slots];
  Divider items[pool_max_axes];
  Divider inner_groups;
  Divider outer_groups;
  i64 channels;
  i64 total;
  EpilogueArguments before;
  EpilogueArguments after;
};

/// Threads that share one window.
struct PoolTeam {
  u8 axis_bits[pool_max_axes];  ///< Log2 of the members along each axis.
  u8 bits;                      ///< Their sum.
};

/// A team of threads shares each window, and `splits` blocks may share it further. The blocks then
/// leave their states in scratch, for a second launch to merge.
struct PoolTeamArguments {
  PoolDirectArguments direct;
  PoolTeam team;
  u8 item_bits;  ///< Log2 of the teams in a block.
  bool members_adjacent;
  bool merges_splits;
  Divider splits;
};

/// How one tensor's part of a tile lies in shared memory. Index 0 is the plane; the axes follow.
/// The part is copied as runs of bytes that are contiguous in both memories.
struct StagedSlot {
  i64 bytes;  ///< Of the whole tensor.
  i64 global_steps[1 + pool_max_tiled_axes];
  int shared_steps[1 + pool_max_tiled_axes];
  int extents[1 + pool_max_tiled_axes];     ///< Of the tensor.
  int counts[1 + pool_max_tiled_axes];      ///< Of the part, before it is clipped to them.
  Divider run_counts[pool_max_tiled_axes];  ///< 1 along the indices inside a run.
  int runs;
  int first_warp;
  int shared_offset;
};

/// Tile t's sources start at t * source_step / source_per + first_source; its results likewise.
struct StagedAxis {
  Divider tiles;
  Divider tile_items;
  Divider source_per;
  int items;
  int source_step;
  int first_source;
  int result_step;
  int first_result;
};

/// Shared memory starts with this many bytes for the warps' copies.
constexpr int pool_signal_bytes = 64;

struct PoolStagedArguments {
  PoolPointers pointers;
  PoolGeometry geometry;
  StagedSlot slots[pool_slots];
  StagedAxis axes[pool_max_tiled_axes];
  int planes;
  int tile_planes;
  int tile_items;
  PoolTeam team;  ///< At most a warp.
  int run_index;  ///< The outermost index inside a run.
};

/// Neighbouring windows that a thread of pool_bands takes together along an axis.
constexpr int band_run(int window, bool is_backward) {
  if (is_backward) return window / 2 * 2 + 2;
  return window < 9 ? window + 1 : 10;
}

/// A band is some whole rows of some planes. Its results overwrite its sources.
struct PoolBandArguments {
  PoolStagedArguments staged;  ///< Its axes are not used.
  Divider bands;               ///< In a plane.
  Divider source_rows;
  Divider runs_across;  ///< Of outputs.
  Divider runs_down;
  Divider planes;
  int result_rows;
  int run_rows;  ///< Of a run down, in the backward pass.
  int scratch_offset;
};

/// A tile has so many results along this axis, and reads a box of so many sources.
struct TileAxis {
  Divider tiles;
  Divider results;
  Divider sources;
};

/// An item is one tile of a group of neighbouring channels. Items count through (batch, outer
/// groups, tiles along each axis, inner groups), and one of the two group counts is 1.
struct PoolTileArguments {
  PoolPointers pointers;
  PoolGeometry geometry;
  PoolStrides strides[pool_slots];
  TileAxis axes[pool_max_tiled_axes];
  Divider inner_groups;
  Divider outer_groups;
  int channels;
  int items;
  int results;           ///< In a tile.
  int sources;           ///< In its box.
  u8 item_bits;          ///< Log2 of the items in a block.
  u8 member_bits;        ///< Log2 of the threads that share an item.
  bool channels_inside;  ///< Neighbouring threads take different items.
};

// A block of pool_scatter has 4 items of 8 channels, and takes their outputs 64 at a time.
constexpr int scatter_items = 4;
constexpr int scatter_lanes = 8;
constexpr int scatter_chunk = pool_max_threads / scatter_items;
constexpr int scatter_planes = scatter_items * scatter_lanes;
/// Those that load and store, and then an adder for each plane.
constexpr int scatter_threads = pool_max_threads + scatter_planes;

/// One item's part of a chunk. The padding puts the items in different banks.
constexpr int scatter_part_elements = scatter_chunk * scatter_lanes;
constexpr int scatter_part_padding = 32;

struct PoolScatterArguments {
  PoolTileArguments tile;
  Divider ring;  ///< The cells of a tile that are open at once: whole steps along the first axis.
  int slice;     ///< The cells in one such step.
};

constexpr int separable_lanes = 4;
/// Cells that a thread loads at once.
constexpr int separable_loads = 6;
/// Neighbouring windows that a thread of pool_separable reduces together. Odd, to spread the banks.
constexpr int separable_run = 7;

/// Reduces cells [outer][sources][inner] to [outer][extent][inner]. The first axis goes to memory.
struct SeparablePass {
  Divider inner;
  Divider outer;
  Divider extent;  ///< At least the tile's results.
  int tasks;       ///< Zero if it is skipped.
  int from;        ///< In bytes.
  int to;
  int tap_step;
  bool in_runs;
};

struct PoolSeparableArguments {
  PoolTileArguments tile;
  SeparablePass passes[pool_max_tiled_axes];
  // Steps in shared memory. A cell is kept as parts of 16 bytes.
  int cell_bytes;
  int item_bytes;
  int part_bytes;
};

/// Global pooling of packed planes.
struct PoolPlanesArguments {
  PoolPointers pointers;
  Divider length;
  i64 planes;
  i64 plane_index_step;
  double p;
  double divisor;
  int team_bits;
};

}  // namespace sf
