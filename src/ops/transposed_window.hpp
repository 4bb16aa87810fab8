#pragma once

#include "core/window.hpp"

namespace sailfin::impl {

/// The axes of the convolution whose dgrad is this transposed convolution: `y` becomes their
/// output, and the result's extents their input. pad_after is what the last window overhangs.
WindowAxes transposed_axes(std::span<const int64_t> y, std::span<const int64_t> window,
                           const Attributes& attributes);

}  // namespace sailfin::impl
