// Our tensors in cuDNN's terms.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/tensor.hpp"
#include "runtime/cuda/cudnn.hpp"

namespace sailfin::impl::cudnn {

enum class Layout : std::uint8_t { channels_first, channels_last };

/// The packed layout that all of them have, if there is one.
std::optional<Layout> shared_layout(std::span<const Tensor* const> tensors);

/// Why cuDNN cannot take these tensors together; empty if it can.
std::string_view refuse_tensors(std::span<const Tensor* const> tensors);

/// For a floating-point type.
cuda::Cudnn::Type type_of(DType type);

/// The factors of alpha * result + beta * output: doubles for f64 tensors, and otherwise floats.
const void* one(DType type);
const void* zero();

/// cuDNN has no 1-D operations, so one spatial axis becomes a single row. It reads the layout from
/// the strides, even those of axes of extent 1.
struct Shape {
  Shape(const Tensor& tensor, Layout layout);

  Dims extents;
  Dims strides;
};

}  // namespace sailfin::impl::cudnn
