#pragma once

#include <cstdlib>

#include "core/tensor.hpp"

namespace sailfin::impl {

/// Whether channels lie closer together than the positions of a plane do.
inline bool has_inner_channels(const Tensor& tensor) {
  if (tensor.extents[1] == 1) return false;
  for (std::size_t i = 2; i < tensor.rank(); ++i) {
    if (tensor.extents[i] > 1 && std::abs(tensor.strides[i]) < std::abs(tensor.strides[1])) {
      return false;
    }
  }
  return true;
}

}  // namespace sailfin::impl
