// What the host passes to the portable convolution kernels. Tensors have the axes N, C, D, H, W.
#pragma once

#include "chain/arguments.hpp"
#include "convolution/formula.hpp"

namespace sf {

constexpr int conv_threads = 256;

/// The order of sailfin::ConvDirection.
enum class Direction { fprop, dgrad, wgrad };

// ---- remap.cu ----

constexpr int remap_max_digits = 8;

/// An axis of the packed side, and what one step along it adds to each coordinate of the other.
struct RemapDigit {
  Divider extent;
  i32 moves[conv_rank];
};

struct RemapArguments {
  void* packed;
  void* tensor;
  const void* bias;                     ///< Along the tensor's second axis; may be null.
  RemapDigit digits[remap_max_digits];  ///< The innermost first.
  i64 origin[conv_rank];
  i64 extents[conv_rank];
  i64 strides[conv_rank];
  i64 elements;  ///< Of one packed copy.
  i64 bias_step;
  i32 filled;  ///< How much of the innermost axis can lie in the tensor, unless that is adjacent.
  i32 copies;
  i32 team_bits;
  bool accumulate;
  /// A scatter's neighbouring threads take so many lines of the array, to write neighbouring
  /// elements.
  Divider taps;
  Divider line_packs;
  Formula formula;
};

// ---- transpose.cu ----

constexpr int transpose_side = 64;
constexpr int transpose_threads = 128;

struct TransposeArguments {
  void* planar;
  void* interleaved;  ///< Packed, with `pitch` elements for each pixel.
  i64 image_step;     ///< Of the planar tensor, as is the next.
  i64 channel_step;
  i64 pixels;
  i32 channels;
  i32 pitch;
  i32 plane_lanes;  ///< How many adjacent pixels can move together.
  Divider channel_tiles;
  Divider pixel_tiles;
};

// ---- stem.cu ----

struct FoldArguments {
  void* folded;
  void* image;
  i32 strides[conv_rank];  ///< Of the image, as are the next four.
  i32 height;
  i32 width;
  i32 pad_top;
  i32 pad_left;
  Divider columns;  ///< Of the folded tensor, as are the next three.
  Divider rows;
  Divider slices;
  i32 pixels;
  Formula formula;
};

// ---- general.cu ----

/// A coordinate of a thread's result, and what one more of it adds to the three offsets.
struct GeneralDigit {
  Divider inner;  ///< The product of the extents of those that vary faster.
  Divider extent;
  i64 source_step;
  i64 factor_step;
  i64 result_step;
};

/// One loop of the sum. Term t of result r pairs factor t with source r * stride + t * dilation -
/// pad. If it is transposed, it pairs factor t with the source s for which s * stride + t *
/// dilation - pad is r.
struct GeneralLoop {
  GeneralDigit digit;
  Divider stride;
  Divider dilation;
  Divider common;  ///< Their greatest common divisor.
  Divider skip;    ///< dilation / common, by which a transposed loop's sources step.
  i64 inverse;     ///< Of stride / common, modulo that.
  i64 window;
  i64 sources;
  i64 pad;
  i64 source_stride;
  i64 factor_stride;
  i64 source_step;  ///< From one term to the next, as is the next.
  i64 factor_step;
  i32 team_bits;  ///< Terms are dealt out to neighbouring lanes, and then to splits.
  i32 split_bits;
  i32 split_shift;
};

/// Wgrad's factors are dy, and its images are a group's channels.
struct GeneralArguments {
  const void* source;
  const void* factors;
  void* result;
  const void* bias;
  void* partials;        ///< If set, takes the sums instead: [split][column][row][tile].
  GeneralLoop loops[4];  ///< The outermost first.
  GeneralDigit column;   ///< Extents count tiles, and steps are for one result.
  GeneralDigit group;
  GeneralDigit images;
  i64 rows;     ///< Of the result, as is the next.
  i64 columns;  ///< In a group.
  i64 bias_step;
  Divider tiles;
  i64 threads;
  i32 team_bits;
  bool accumulate;
};

// ---- bias_gradient.cu ----

struct BiasArguments {
  void* partials;  ///< [split][filter].
  Formula formula;
  i64 filters;
  i64 split_pixels;
  i64 splits;
};

// ---- depthwise.cu ----

constexpr int depthwise_threads = 128;
/// In the wgrad of pixels, where a block adds up its threads' sums, so many taps at a time.
constexpr int depthwise_sum_threads = 256;
constexpr int depthwise_sum_taps = 25;
constexpr int depthwise_block_packs = 32;  ///< At most, in pixels.

/// A single spatial axis runs down the rows, or in planes along them with an image for each row.
struct DepthwiseImage {
  i64 image_step;
  i32 channel_step;
  i32 row_step;
  i32 column_step;
  i32 rows;
  i32 columns;
  i32 staged_offset;  ///< Bytes into shared memory.
  i32 staged_step;    ///< Elements from one image to the next there.
};

struct DepthwiseArguments {
  void* x;
  void* weights;  ///< In wgrad, packed partial sums, [team][tap][channel], unless stores_dw.
  void* y;
  const void* bias;
  DepthwiseImage x_image;
  DepthwiseImage y_image;
  i32 weight_steps[3];  ///< For a channel, a row and a column.
  i32 bias_step;
  i32 pad_top;
  i32 pad_left;
  Divider packs;  ///< Of channels.
  Divider column_strips;
  Divider row_strips;
  i32 strip_rows;
  i32 strips;       ///< Over the whole batch.
  Divider workers;  ///< Threads for each pack.
  i32 team_bits;    ///< In wgrad, neighbouring workers add their sums together.
  i32 images;       ///< For staged planes, as are the next two.
  i32 staged_images;
  Divider channel_blocks;  ///< For staged planes, and for pixels.
  Divider block_packs;     ///< For pixels, as are the rest.
  i32 block_workers;
  bool stores_dw;  ///< Each block has its channels' whole sums.
  bool has_wide_dw;
  bool meets_fillers;
  Formula formula;
  EpilogueArguments epilogue;
};

}  // namespace sf
