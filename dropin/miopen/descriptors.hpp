// MIOpen's constants and tensors. Each enum follows its prefix in miopen.h, by which a test finds
// its values. Where AMD's library is there it keeps the settings, which are read back for each
// call.
#pragma once

#include "layers.hpp"

namespace sailfin::dropin::miopen {

// miopenStatus
enum class Code : int {
  success = 0,
  not_initialized = 1,
  bad_parm = 3,
  alloc_failed = 4,
  internal_error = 5,
  not_implemented = 6,
};

// miopen
enum class Type : int {
  half = 0,
  float_ = 1,
  int32 = 2,
  int8 = 3,
  b_float16 = 5,
  double_ = 6,
  int64 = 9
};

// miopen
enum class Mode : int { convolution = 0, transpose = 1, depthwise = 3 };

// miopenPooling
enum class Pool : int { max = 0, average = 1, average_inclusive = 2 };

// miopenIndex
enum class IndexType : int { uint8 = 0, uint64 = 3 };

// miopenPoolingWorkspaceIndex
enum class IndexMode : int { mask = 0, image = 1 };

// miopenConvolutionAlgo
enum class Algorithm : int { direct = 1 };

struct Performance {
  Algorithm algorithm;
  float milliseconds;
  std::size_t workspace_bytes;
};

struct TensorSettings {
  Type type = Type::float_;
  Dims extents{};
  Dims strides{};
};
using TensorId = Id<TensorSettings>*;

/// Leaves what is not floating-point to AMD's library.
TensorDesc read(TensorId id);

constexpr int most_axes = 8;

// Each file's rows of the table.
Functions tensor_functions();
Functions convolution_functions();
Functions pooling_functions();
Functions dropout_functions();

}  // namespace sailfin::dropin::miopen
