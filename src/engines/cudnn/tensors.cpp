#include "engines/cudnn/tensors.hpp"

#include <algorithm>
#include <array>

namespace sailfin::impl::cudnn {

std::optional<Layout> shared_layout(std::span<const Tensor* const> tensors) {
  if (std::ranges::all_of(tensors, &Tensor::is_channels_last)) return Layout::channels_last;
  if (std::ranges::all_of(tensors, &Tensor::is_channels_first)) return Layout::channels_first;
  return std::nullopt;
}

std::string_view refuse_tensors(std::span<const Tensor* const> tensors) {
  for (const Tensor* tensor : tensors) {
    if (!is_floating(tensor->type)) return "cuDNN takes floating-point tensors only";
    if (tensor->rank() > 5) return "cuDNN takes at most 3 spatial axes";
    if (tensor->elements() == 0) return "cuDNN takes no empty tensor";
    if (tensor->elements() > INT32_MAX) return "cuDNN takes fewer than 2^31 elements";
    if (tensor->alignment < default_alignment) return "cuDNN needs pointers aligned to 16 bytes";
  }
  if (!shared_layout(tensors)) {
    return "cuDNN needs packed tensors, all channels-first or all channels-last";
  }
  return {};
}

cuda::Cudnn::Type type_of(DType type) {
  using enum cuda::Cudnn::Type;
  return std::array{f16, bf16, f32, f64}.at(static_cast<std::size_t>(type));
}

const void* one(DType type) {
  static constexpr float narrow = 1;
  static constexpr double wide = 1;
  return type == DType::f64 ? static_cast<const void*>(&wide) : &narrow;
}

const void* zero() {
  static constexpr double either = 0;
  return &either;
}

Shape::Shape(const Tensor& tensor, Layout layout) : extents{tensor.extents} {
  if (extents.size() == 3) extents = {extents[0], extents[1], 1, extents[2]};
  strides = row_major_strides(extents);
  if (layout == Layout::channels_first) return;
  strides[1] = 1;
  for (std::size_t axis = 2; axis < strides.size(); ++axis) strides[axis] *= extents[1];
}

}  // namespace sailfin::impl::cudnn
