// The geometry of `conv_rows`.
#pragma once

#include <vector>

#include "engines/cpu/convolution/operands.hpp"

namespace sailfin::impl::cpu {

/// Along one axis, the results that the same taps meet, as a layer that reads forward. Only a
/// strided dgrad has more than one.
struct AxisPhase {
  WindowAxis axis;
  int64_t first_result = 0;
  int64_t result_step = 1;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
};

std::vector<AxisPhase> phases_of(const WindowAxis& axis, bool backward);

/// Where a buffer holds what a box of results reads with a block of terms. Along each axis, taps
/// that are a period apart share a strip, and each starts a jump further into it.
struct Strips {
  Strips() = default;
  Strips(const Axes& axes, const Four& box, const Four& terms, const Registers& registers);

  /// From a box's first result to beyond its last.
  [[nodiscard]] int64_t reach(const Box& box) const;

  Four periods{1, 1, 1, 1};
  Four jumps{};
  Four lengths{};
  Four steps{};        ///< Within a plane, which results have too.
  int64_t plane = 0;   ///< With room for a last vector.
  Four strip_steps{};  ///< The first is a channel's.
};

enum class BoxShape : std::uint8_t {
  long_rows,
  one_image,  ///< Likewise, which may let it read the source in place.
  thick,      ///< As thick as the windows, so that it shares less of its source with others.
};

Boxes boxes_of(BoxShape shape, const Four& extents, const Axes& axes, int64_t pixels);

}  // namespace sailfin::impl::cpu
