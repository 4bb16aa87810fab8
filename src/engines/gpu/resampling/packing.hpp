// How many neighbours a kernel of resize or padding can load or store together.
#pragma once

#include <numeric>

#include "engines/gpu/kernels/resampling/arguments.hpp"
#include "engines/gpu/recipe.hpp"
#include "engines/resampled_axes.hpp"

namespace sailfin::impl::gpu {

inline constexpr int64_t widest_access = 16;

/// The source or the result, along the walked axes.
class Side {
 public:
  template <class Map>
  Side(const ResampledAxes<Map>& axes, bool is_source, int64_t aligned_elements)
      : aligned_{aligned_elements} {
    for (const ResampledAxis<Map>& axis : axes) {
      axes_.push_back(is_source ? Axis{axis.source_extent, axis.from} : Axis{axis.extent, axis.to});
    }
  }

  /// Of packs that lie within the first `count` axes. It is 1 unless those are dense.
  [[nodiscard]] int64_t lanes_within(std::size_t count) const {
    int64_t lanes = aligned_;
    int64_t dense = 1;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const auto [extent, stride] = axes_[i];
      if (extent == 1) continue;
      if (i < count && stride != dense) return 1;
      dense *= i < count ? extent : 1;
      if (i >= count) lanes = std::gcd(lanes, stride);
    }
    return std::gcd(lanes, dense);
  }
  [[nodiscard]] int64_t inner_lanes() const { return lanes_within(column_axis); }
  [[nodiscard]] int64_t row_lanes() const {
    return std::max(inner_lanes(), lanes_within(row_axis));
  }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  int64_t aligned_;
  InlineVector<Axis, sf::resample_max_axes> axes_;
};

/// How many units of that size one access can take, as far as the tensor's address goes.
inline int64_t aligned_units(const Tensor& tensor, int64_t unit_bytes) {
  return std::max<int64_t>(std::min(widest_access, tensor.alignment) / unit_bytes, 1);
}

template <class Map>
int64_t count_from(const ResampledAxes<Map>& axes, std::size_t first) {
  int64_t count = 1;
  for (std::size_t i = first; i < axes.size(); ++i) count *= axes[i].extent;
  return count;
}

/// Fills in the axes of a kernel's arguments.
template <class Map>
void describe_axes(const ResampledAxes<Map>& axes, auto& arguments) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    arguments.axes[i] = {divider(axes[i].extent), axes[i].to, axes[i].from};
    if (axes[i].extent > 1 || !axes[i].is_copied) arguments.axis_count = static_cast<int>(i) + 1;
  }
}

/// The largest part, if `total` is cut into as few and as even parts as `most` allows.
inline int64_t even_share(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

}  // namespace sailfin::impl::gpu
