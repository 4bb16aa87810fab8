// A pooling problem of up to three spatial axes, as the tuned kernels see it.
#pragma once

#include <array>

#include "engines/cpu/tiling.hpp"
#include "engines/cpu/view.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::cpu {

/// The axes of a Box over a volume.
enum VolumeAxis : std::uint8_t { image_axis, lane_axis, slice_axis, row_axis, pixel_axis };

struct Volume {
  explicit Volume(const Pooling& pooling);

  [[nodiscard]] const WindowAxis& axis(VolumeAxis which) const { return axes[which - slice_axis]; }
  [[nodiscard]] int64_t index_step(VolumeAxis which) const {
    return index_steps[which - slice_axis];
  }

  /// One lane of a box, in the tensors' own axes.
  [[nodiscard]] Box plane_of(const Box& box, int64_t lane) const;

  int64_t images;
  int64_t lanes;  ///< Of one image. If planes follow each other evenly, there is only one image.
  int64_t channels;
  std::size_t spatial_rank;  ///< Without any last axes that do nothing.
  std::array<WindowAxis, volume_rank> axes{};
  std::array<View, 5> views{};  ///< By port.
  std::array<int64_t, volume_rank> index_steps{};
  int64_t plane_index_step;
  bool interleaved;  ///< The input's channels are adjacent.
};

}  // namespace sailfin::impl::cpu
