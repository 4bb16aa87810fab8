// A strided block of a tensor, and where it lies in a buffer.
#pragma once

#include "engines/cpu/convolution/work.hpp"

namespace sailfin::impl::cpu {

/// Offsets and steps are in elements.
struct Copy {
  struct Axis {
    int64_t size = 1;
    int64_t step = 0;
    int64_t buffer_step = 0;
  };

  static Copy nothing();
  /// Some channels of a box. The buffer starts with the first of both.
  static Copy of(const Image& image, const Box& box, Range channels, const Four& buffer_steps,
                 int64_t buffer_channel_step);

  /// With as few axes as can be, in the tensor's order but for the last: the best to loop over.
  [[nodiscard]] Copy in_loop_order() const;
  /// Once it is in that order.
  [[nodiscard]] bool moves_vectors() const {
    return axes.back().step == 1 && axes.back().buffer_step == 1 && axes.back().size >= 4;
  }
  [[nodiscard]] Work work(const Registers& registers) const;

  int64_t offset = 0;
  int64_t buffer_offset = 0;
  std::array<Axis, 5> axes{};
};

inline Copy Copy::nothing() { return {.axes = {Axis{.size = 0}}}; }

/// The steps of a buffer in which the last of these axes has the step `unit`.
constexpr Four packed_steps(const Four& size, int64_t unit = 1) {
  return {size[1] * size[2] * size[3] * unit, size[2] * size[3] * unit, size[3] * unit, unit};
}

}  // namespace sailfin::impl::cpu
