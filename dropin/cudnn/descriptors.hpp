// The legacy interface's descriptors. Where NVIDIA's library is there it keeps their settings,
// which are read back for each call: its other functions change descriptors too.
#pragma once

#include "cudnn/constants.hpp"
#include "layers.hpp"

namespace sailfin::dropin::cudnn {

struct TensorSettings {
  Type type{};
  Dims extents{};
  Dims strides{};
};
struct FilterSettings {
  Type type{};
  Format format{};
  Dims extents{};
};
struct ConvolutionSettings {
  Dims pad{};
  Dims stride{};
  Dims dilation{};
  Mode mode{};
  Type compute{};
  int groups = 1;
  Math math{};
};
struct PoolingSettings {
  Pool mode{};
  Nans nans{};
  Dims window{};
  Dims pad{};
  Dims stride{};
};
struct ActivationSettings {
  Act mode{};
  Nans nans{};
  double coefficient = 0;
  double swish_beta = 1;
};

using TensorId = Id<TensorSettings>*;
using FilterId = Id<FilterSettings>*;
using ConvolutionId = Id<ConvolutionSettings>*;
using PoolingId = Id<PoolingSettings>*;
using ActivationId = Id<ActivationSettings>*;

constexpr int most_axes = 8;
constexpr int most_spatial_axes = most_axes - 2;

/// Each leaves what is not floating-point to NVIDIA's library.
DType floating(Type type);
TensorDesc read(TensorId id);
TensorDesc read(FilterId id);
Nonlinearity read(ActivationId id);

/// Whether NVIDIA_TF32_OVERRIDE does not forbid it.
bool may_use_tf32();

// Each file's rows of the table.
Functions tensor_functions();
Functions convolution_functions();
Functions pooling_functions();
Functions activation_functions();
Functions dropout_functions();
Functions batch_norm_functions();
Functions backend_functions();

}  // namespace sailfin::dropin::cudnn
