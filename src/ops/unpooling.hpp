#pragma once

#include "ops/planes.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl {

extern const OperationSpec unpooling_forward_spec;
extern const OperationSpec unpooling_backward_spec;

/// A checked problem of max unpooling, forward or backward.
class Unpooling : public Operation {
 public:
  enum Port : std::uint8_t { x, indices, y, dy, dx };

  explicit Unpooling(Operation&& unchecked);

  [[nodiscard]] bool is_backward() const { return spec().kind == SAILFIN_UNPOOLING_BACKWARD; }
  /// The port that the indices point into, and the one that has an element for each index.
  [[nodiscard]] Port unpooled_port() const { return is_backward() ? dy : y; }
  [[nodiscard]] Port pooled_port() const { return is_backward() ? dx : x; }
  [[nodiscard]] const Tensor& unpooled() const { return tensor(unpooled_port()); }
  [[nodiscard]] const Tensor& pooled() const { return tensor(pooled_port()); }
  [[nodiscard]] DType type() const { return unpooled().type; }

  /// An index is valid if it is at least 0 and below this.
  [[nodiscard]] int64_t index_limit() const;

  /// For an index that is not valid: `number` is its place among the indices, in row-major order.
  [[noreturn]] void reject_index(int64_t number, int64_t index) const;

  bool indices_span_tensor;  ///< ONNX's do; PyTorch's stay within their plane.
  bool skips_bad_indices;

 private:
  [[nodiscard]] Dims unpooled_extents() const;
};

/// The product of the spatial extents.
int64_t plane_elements(const Tensor& tensor);

struct PlaneAxis {
  int64_t extent = 1;
  int64_t stride = 0;
};
using PlaneAxes = InlineVector<PlaneAxis, max_spatial_axes>;

/// The spatial axes, the last first, with neighbours merged where one stride can serve both.
PlaneAxes merged_plane_axes(const Tensor& tensor);

}  // namespace sailfin::impl
