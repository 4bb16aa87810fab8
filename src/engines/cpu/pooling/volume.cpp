#include "engines/cpu/pooling/volume.hpp"

namespace sailfin::impl::cpu {
namespace {

/// Last axes that hold one pixel and pool nothing would make every row one pixel long.
std::size_t rank_without_idle_axes(const Pooling& pooling) {
  const auto is_idle = [](const WindowAxis& axis) {
    return axis.input == 1 && axis.output == 1 && axis.window == 1 && axis.pad_before == 0;
  };
  std::size_t rank = pooling.axes.size();
  while (rank > 1 && is_idle(pooling.axes[rank - 1])) --rank;
  return rank;
}

}  // namespace

Volume::Volume(const Pooling& pooling)
    : images{pooling.batch()},
      lanes{pooling.channels()},
      channels{lanes},
      spatial_rank{rank_without_idle_axes(pooling)},
      plane_index_step{pooling.index_steps().back()},
      interleaved{channels > 1 && pooling.unpooled().strides[1] == 1} {
  const Dims steps = pooling.index_steps();
  for (std::size_t i = 0; i < spatial_rank; ++i) {
    axes[volume_rank - spatial_rank + i] = pooling.axes[i];
    index_steps[volume_rank - spatial_rank + i] = steps[i];
  }
  bool planes_are_even = true;
  for (const auto port : {Pooling::x, Pooling::y, Pooling::indices, Pooling::dy, Pooling::dx}) {
    if (!pooling.uses(port)) continue;
    Tensor tensor = pooling.tensor(port);
    for (Dims* dims : {&tensor.extents, &tensor.strides})
      *dims = Dims{std::span<const int64_t>{dims->begin(), 2 + spatial_rank}};
    View& view = views[port] = View{tensor};
    if (channels == 1) view.lane_step = view.image_step;
    planes_are_even = planes_are_even && view.image_step == channels * view.lane_step;
  }
  if (planes_are_even && images > 0) lanes *= std::exchange(images, 1);
}

Box Volume::plane_of(const Box& box, int64_t lane) const {
  const int64_t image = box[image_axis].begin + lane / channels;
  Box plane{{{image, image + 1}, {lane % channels, lane % channels + 1}}};
  for (std::size_t i = 0; i < volume_rank; ++i) {
    plane[2 + i] = i < spatial_rank ? box[pixel_axis + 1 - spatial_rank + i] : Range{0, 1};
  }
  return plane;
}

}  // namespace sailfin::impl::cpu
