// A tensor as kernels address it: images, lanes and three spatial axes. Lanes are what a vector
// spans: channels, or the planes of all images together.
#pragma once

#include <array>

#include "core/tensor.hpp"
#include "core/window.hpp"

namespace sailfin::impl::cpu {

inline constexpr std::size_t volume_rank = 3;

/// Steps are in elements.
struct View {
  DType type = DType::f32;
  int64_t image_step = 0;
  int64_t lane_step = 0;
  int64_t slice_step = 0;
  int64_t row_step = 0;
  int64_t pixel_step = 0;
  bool flat = true;  ///< All of a plane's pixels are pixel_step apart.

  View() = default;
  /// The tensor has one to three spatial axes; the missing ones are the outermost.
  explicit View(const Tensor& tensor);

  [[nodiscard]] int64_t offset(int64_t image, int64_t lane) const {
    return image * image_step + lane * lane_step;
  }
  [[nodiscard]] int64_t offset(int64_t slice, int64_t row, int64_t pixel) const {
    return slice * slice_step + row * row_step + pixel * pixel_step;
  }
};

}  // namespace sailfin::impl::cpu
