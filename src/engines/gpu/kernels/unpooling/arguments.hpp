// What the host passes to the kernels of max unpooling.
#pragma once

#include "scalars.hpp"

namespace sf {

constexpr int unpool_max_axes = 5;
/// Also the elements in a slice.
constexpr int unpool_threads = 256;
/// Slices that a block has in flight.
constexpr int unpool_batch = 4;
/// Tiles that the survey can note in shared memory for each slice.
constexpr int unpool_notes = unpool_threads / unpool_batch;

/// A tensor seen as [N, C, position in the plane].
struct UnpoolPlanes {
  i64 image;
  i64 channel;
  Divider extents[unpool_max_axes];  ///< The last axis first.
  i64 strides[unpool_max_axes];
};

/// The slices that may point into one tile. Zeros mean none, and both members only grow.
struct UnpoolSources {
  u32 inverted_first;
  u32 end;
};

/// An image's channels are cut into groups. A group's pooled elements are cut into slices, and its
/// unpooled ones into tiles, each a span of positions. Both count through (outer channels,
/// positions, inner channels), where one of the channel counts is 1.
struct UnpoolArguments {
  void* unpooled;  ///< y or dy.
  void* pooled;    ///< x or dx.
  const i64* indices;
  UnpoolSources* sources;  ///< For each tile; null if every tile reads its whole group.
  i64* bad_index;          ///< On the host, for any index out of range; null if those are skipped.
  UnpoolPlanes unpooled_planes;
  UnpoolPlanes pooled_planes;
  UnpoolPlanes index_planes;
  Divider channels;
  Divider unpooled_plane;
  Divider pooled_plane;
  Divider group;
  Divider groups;  ///< In an image.
  Divider inner_channels;
  Divider slices;  ///< In a group.
  Divider span;
  Divider spans;  ///< In a group.
  i64 batch;
  i64 index_limit;
};

}  // namespace sf
