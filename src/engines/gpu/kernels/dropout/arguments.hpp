// What the host passes to the dropout kernels.
#pragma once

#include "scalars.hpp"

namespace sf {

constexpr int dropout_max_axes = 8;
constexpr int dropout_threads = 128;
/// Packs for one thread, which share the work on the key.
constexpr int dropout_packs_each = 2;

/// Where keep bits come from, or go.
enum class NoiseForm { none, seed, bits, bytes };

/// Steps are in elements, from one item to the next.
struct DropoutAxis {
  Divider items;
  i64 in;
  i64 out;
  i64 noise;
};

struct DropoutArguments {
  const void* in;
  void* out;
  void* source;  ///< A mask, or a seed and an offset; null if those are given below.
  void* saved;
  u64 seed;
  u64 offset;
  double scale;
  u32 least_draw;  ///< The threshold, in the high half. 65536 does not fit, so see keeps_any.
  u32 keeps_any;   ///< All ones, or zero if everything is dropped; the scale is then 0 too.
  i64 items;
  i64 extent;    ///< In elements, of the axis along which the noise is contiguous.
  i64 pixel_in;  ///< dropout_tiles: steps from one element to the next along that axis.
  i64 pixel_out;
  i64 lane_noise;                      ///< dropout_tiles: from one lane to the next.
  DropoutAxis axes[dropout_max_axes];  ///< The innermost first.
};

}  // namespace sf
