#include "engines/cpu/view.hpp"

namespace sailfin::impl::cpu {

View::View(const Tensor& tensor)
    : type{tensor.type}, image_step{tensor.strides[0]}, lane_step{tensor.strides[1]} {
  // An axis of extent 1 takes the step that it would have if packed.
  int64_t packed = 1;
  for (std::size_t axis = 2; axis < tensor.rank(); ++axis) {
    if (tensor.extents[axis] > 1) packed = tensor.strides[axis];
  }
  std::size_t axis = tensor.rank();
  for (int64_t* step : {&pixel_step, &row_step, &slice_step}) {
    const int64_t extent = axis > 2 ? tensor.extents[--axis] : 1;
    *step = extent > 1 ? tensor.strides[axis] : packed;
    flat = flat && *step == packed;
    packed = *step * extent;
  }
}

}  // namespace sailfin::impl::cpu
