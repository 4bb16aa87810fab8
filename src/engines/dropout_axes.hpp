// A dropout problem as the fewest nested loops that visit its output in memory order.
#pragma once

#include "ops/dropout.hpp"

namespace sailfin::impl {

/// Steps are in elements.
struct DropoutAxis {
  int64_t extent = 1;
  int64_t in = 1;
  int64_t out = 1;
  int64_t noise = 1;  ///< Through a given byte mask, or else through the random sequence.

  [[nodiscard]] bool is_contiguous() const { return in == 1 && out == 1; }
};

/// The innermost first. There is at least one.
using DropoutAxes = InlineVector<DropoutAxis, max_rank>;

DropoutAxes dropout_axes(const Dropout& dropout);

/// The axis along which the noise is contiguous, if memory is contiguous along another: the pixels
/// of a channels-last tensor. 0 if there is none.
std::size_t crossing_axis(const DropoutAxes& axes);

}  // namespace sailfin::impl
