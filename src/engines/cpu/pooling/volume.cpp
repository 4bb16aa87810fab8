#include "engines/cpu/pooling/volume.hpp"

namespace sailfin::impl::cpu {

Volume::Volume(const Pooling& pooling)
    : images{pooling.batch()},
      lanes{pooling.channels()},
      channels{lanes},
      spatial_rank{pooling.axes.size()},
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
    View& view = views[port] = View{pooling.tensor(port)};
    if (channels == 1) view.lane_step = view.image_step;
    planes_are_even = planes_are_even && view.image_step == channels * view.lane_step;
  }
  if (planes_are_even && images > 0) lanes *= std::exchange(images, 1);
}

Box Volume::plane_of(const Box& box, int64_t lane) const {
  const int64_t image = box[image_axis].begin + lane / channels;
  Box plane{{{image, image + 1}, {lane % channels, lane % channels + 1}}};
  for (std::size_t i = 0; i < spatial_rank; ++i) {
    plane[2 + i] = box[pixel_axis + 1 - spatial_rank + i];
  }
  return plane;
}

}  // namespace sailfin::impl::cpu
