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
  /// Whether the tensor has the buffer's steps along those axes, and so can stand for it.
  [[nodiscard]] bool is_laid_out_alike(Range among = {0, 5}) const;
  /// Writes to each element's place in a buffer how far it is from the first in the tensor.
  void list_offsets(int64_t* buffer) const;
  [[nodiscard]] Work work(const Registers& registers) const;

  /// Calls visit(offset in the tensor, offset in the buffer) for each run along the last axis.
  template <class Visit>
  [[gnu::always_inline]] void for_each_run(const Visit& visit) const {
    const auto [a, b, c, d, run] = axes;
    for (int64_t i = 0; i < a.size; ++i) {
      for (int64_t j = 0; j < b.size; ++j) {
        for (int64_t k = 0; k < c.size; ++k) {
          const int64_t there = offset + i * a.step + j * b.step + k * c.step;
          const int64_t here =
              buffer_offset + i * a.buffer_step + j * b.buffer_step + k * c.buffer_step;
          for (int64_t l = 0; l < d.size; ++l) visit(there + l * d.step, here + l * d.buffer_step);
        }
      }
    }
  }

  int64_t offset = 0;
  int64_t buffer_offset = 0;
  std::array<Axis, 5> axes{};
  bool is_wide = false;  ///< The tensor is known to have the buffer's type, as transposing needs.
};

inline Copy Copy::nothing() { return {.axes = {Axis{.size = 0}}}; }

/// A copy between planes, each of a vector or more, and pixels that hold a value of each plane.
struct Transposition {
  /// For a copy in loop order, if vectors can make it.
  static std::optional<Transposition> of(const Copy& copy, const Registers& registers);

  Copy outer;  ///< Its other axes.
  bool tensor_has_planes;
  int64_t planes;
  int64_t plane_step;
  int64_t pixels;
  int64_t pitch;
};

/// The steps of a buffer in which the last of these axes has the step `unit`.
constexpr Four packed_steps(const Four& size, int64_t unit = 1) {
  return {size[1] * size[2] * size[3] * unit, size[2] * size[3] * unit, size[3] * unit, unit};
}

}  // namespace sailfin::impl::cpu
