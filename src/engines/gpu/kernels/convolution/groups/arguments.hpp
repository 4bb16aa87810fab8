// What the host passes to the kernels for narrow groups. Pixels are numbered over the batch.
// The kernels multiply parts of 16 bits. A 16-bit channel is one part, and an f32 one is two bf16
// parts whose sum keeps more of it than TF32 does.
#pragma once

#include "convolution/formula.hpp"

namespace sf {

constexpr int groups_threads = 256;
/// Adjacent groups are multiplied as one span of one or two slices, with block-diagonal weights. A
/// slice has this many parts.
constexpr int groups_slice = 16;
/// A block moves this many parts at a time: a chunk.
constexpr int groups_chunk_parts = 32 * groups_threads;
/// A block starts to read at a multiple of this many pixels.
constexpr int groups_sector_pixels = 16;
/// Shared memory starts with zeros in every bank, which stand for the padding.
constexpr int groups_zero_bytes = 128;

/// In shared memory. It is an odd multiple of 16, so that any 8 pixels in a row use every bank.
constexpr int groups_pixel_bytes(int parts) { return 2 * parts + 16; }

/// How a tensor lies, and so what one access takes.
enum class GroupsAccess { octet, four_pixels, one_pixel };

struct GroupsTensor {
  Divider plane;
  i32 image_step;
  i32 channel_step;
  i32 pixel_step;
};

/// Tap t of result o reads the source at (o * stride + t * dilation - pad) / 2^spread_bits, if that
/// is whole. Only a strided dgrad spreads its source.
struct GroupsAxis {
  Divider results;
  i32 sources;
  i32 stride;
  i32 dilation;
  i32 pad;
  i32 spread_bits;  ///< 0 or 1.
  i32 weight_step;
  u32 ring_step;  ///< Bytes from one place of the source to the next.
};

struct GroupsArguments {
  void* source;   ///< What the windows lie on: x, or in dgrad dy.
  void* weights;  ///< In wgrad, packed partial sums: [split][filter][tap][channel].
  void* result;   ///< It has a pixel for each window. Wgrad reads it: dy.
  const void* bias;
  GroupsTensor source_layout;
  GroupsTensor result_layout;
  GroupsAxis down;
  GroupsAxis across;
  i32 channels;
  i32 block_channels;
  Divider width;  ///< A group's channels.
  i32 filter_step;
  i32 source_weight_step;  ///< For a channel within a group, as is the next.
  i32 result_weight_step;
  i32 bias_step;
  Divider channel_blocks;
  i32 pixels;  ///< Of the result, as are the next two.
  i32 split_pixels;
  i32 step_pixels;
  i32 ring_pixels;
  u32 ring_bytes;
  Formula formula;
};

}  // namespace sf
