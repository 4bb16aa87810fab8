// A convolution as it was stated, with any geometry and strides. Tensors have the axes N, C, D, H,
// W.
#pragma once

#include "scalars.hpp"

namespace sf {

constexpr int conv_rank = 5;

/// Tap t of result o reads the source at (o * stride + t * dilation - pad) / spread, if that is
/// whole. Only dgrad spreads its source, and its taps run backwards.
struct FormulaAxis {
  Divider results;
  Divider window;
  Divider spread;
  i64 sources;
  i64 stride;
  i64 dilation;
  i64 pad;
};

/// Wgrad has its fprop's, and reads dy as the result.
struct Formula {
  const void* source;
  const void* weights;
  void* result;
  const void* bias;
  i64 source_strides[conv_rank];
  i64 weight_strides[conv_rank];  ///< For a column and a depth within a group, then the taps.
  i64 result_strides[conv_rank];
  i64 weight_group_step;
  i64 bias_step;
  FormulaAxis axes[3];
  Divider group_depth;    ///< Source channels in a group.
  Divider group_columns;  ///< Result channels in a group.
  i64 pixels;             ///< Of the result, over the whole batch.
  bool accumulate;
};

}  // namespace sf
