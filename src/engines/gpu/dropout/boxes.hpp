#pragma once

#include "engines/dropout_axes.hpp"
#include "engines/gpu/kernels/dropout/box_arguments.hpp"
#include "runtime/device.hpp"

namespace sailfin::impl::gpu {

/// A tensor cut up for kernels/dropout/boxes.cu.
struct Boxes {
  sf::BoxArguments arguments{};  ///< With only what follows from the axes.
  int64_t count = 1;
  int threads = 0;
  int64_t shared_bytes = 0;
  double time = 0;  ///< Modelled, as a multiple of a copy's.
};

/// The cut that takes the least time. The axes are packed, and not empty.
Boxes cut_into_boxes(const DropoutAxes& axes, int64_t lanes, const GpuInfo& gpu);

}  // namespace sailfin::impl::gpu
