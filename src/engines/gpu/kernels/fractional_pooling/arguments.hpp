// What the host passes to the kernels of fractional pooling.
#pragma once

#include "scalars.hpp"

namespace sf {

constexpr int fractional_max_axes = 5;
constexpr int fractional_threads = 128;
/// Steps that one thread takes along the first spatial axis.
constexpr int fractional_forward_strip = 4;
constexpr int fractional_backward_strip = 8;

struct FractionalAxis {
  Divider items;  ///< Threads along it.
  i64 input;
  i64 output;
  i64 window;
  i64 index_step;
  double spacing;  ///< Already rounded to the type that places windows.
  float inverse_spacing;
};

struct FractionalStrides {
  i64 batch;
  i64 channel;
  i64 axes[fractional_max_axes];
};

/// Threads count through (batch, outer channels, items along each axis, inner channels), and one
/// of the two channel counts is 1.
struct FractionalArguments {
  void* unpooled;  ///< x or dx.
  void* pooled;    ///< y or dy.
  void* indices;
  const void* samples;
  FractionalStrides unpooled_strides;
  FractionalStrides pooled_strides;
  FractionalStrides index_strides;
  FractionalStrides sample_strides;
  FractionalAxis axes[fractional_max_axes];
  Divider inner_channels;
  Divider outer_channels;
  i64 batch;
  i64 plane_index_step;
};

}  // namespace sf
