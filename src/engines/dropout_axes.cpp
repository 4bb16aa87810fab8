#include "engines/dropout_axes.hpp"

#include <algorithm>
#include <cstdlib>

namespace sailfin::impl {

DropoutAxes dropout_axes(const Dropout& dropout) {
  const Tensor& in = dropout.tensor(Dropout::in);
  const Tensor& out = dropout.tensor(Dropout::out);
  if (in.elements() == 0) return {{.extent = 0}};
  const Dims noise = dropout.broadcast_strides(dropout.source_kind == NoiseKind::mask_bytes
                                                   ? dropout.tensor(Dropout::source)
                                                   : dropout.noise);

  DropoutAxes sorted;
  for (std::size_t i = 0; i < in.rank(); ++i) {
    if (in.extents[i] == 1) continue;
    sorted.push_back({in.extents[i], in.strides[i], out.strides[i], noise[i]});
    for (std::size_t at = sorted.size() - 1; at > 0; --at) {
      if (std::abs(sorted[at].out) < std::abs(sorted[at - 1].out))
        std::swap(sorted[at], sorted[at - 1]);
    }
  }
  DropoutAxes axes{sorted.empty() ? DropoutAxis{} : sorted[0]};
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    DropoutAxis& inner = axes.back();
    const DropoutAxis& axis = sorted[i];
    if (axis.in == inner.in * inner.extent && axis.out == inner.out * inner.extent &&
        axis.noise == inner.noise * inner.extent) {
      inner.extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

std::size_t crossing_axis(const DropoutAxes& axes) {
  if (!axes[0].is_contiguous() || axes[0].noise <= 1) return 0;
  for (std::size_t i = 1; i < axes.size(); ++i) {
    if (axes[i].noise == 1) return i;
  }
  return 0;
}

}  // namespace sailfin::impl
