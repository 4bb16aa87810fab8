#include "engines/cpu/convolution/strips.hpp"

#include <numeric>

namespace sailfin::impl::cpu {

std::vector<AxisPhase> phases_of(const WindowAxis& axis, bool backward) {
  if (!backward) return {{axis}};
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t period = axis.stride / common;
  std::vector<AxisPhase> phases;
  for (int64_t i = 0; i < std::min(axis.stride, axis.input); ++i) {
    const WindowAxis reversed{.input = axis.output,
                              .output = ceil_div(axis.input - i, axis.stride),
                              .window = 0,
                              .dilation = axis.dilation / common};
    phases.push_back({reversed, i, axis.stride, 0, -period});
  }
  for (int64_t tap = std::max<int64_t>(axis.window - period, 0); tap < axis.window; ++tap) {
    const int64_t reach = tap * axis.dilation - axis.pad_before;
    const int64_t whole = floor_div(reach, axis.stride);
    if (reach - whole * axis.stride >= std::ssize(phases)) continue;
    AxisPhase& phase = phases[reach - whole * axis.stride];
    phase.first_tap = tap;
    phase.axis.window = tap / period + 1;
    phase.axis.pad_before = whole;
  }
  return phases;
}

Strips::Strips(const Axes& axes, const Four& box, const Four& terms, const Registers& registers) {
  lengths[0] = box[0];
  for (std::size_t i = 1; i < box.size(); ++i) {
    const int64_t common = std::gcd(axes[i - 1].stride, axes[i - 1].dilation);
    periods[i] = std::min(axes[i - 1].stride / common, terms[i]);
    jumps[i] = axes[i - 1].dilation / common;
    if (jumps[i] >= box[i]) periods[i] = terms[i];
    lengths[i] = box[i] + (terms[i] - 1) / periods[i] * jumps[i];
  }
  steps = packed_steps(lengths);
  plane = odd_pitch(lengths[0] * steps[0] + registers.lanes, registers);
  strip_steps = packed_steps(periods, plane);
}

int64_t Strips::reach(const Box& box) const {
  return std::inner_product(box.size.begin(), box.size.end(), steps.begin(), int64_t{1},
                            std::plus{}, [](auto size, auto step) { return (size - 1) * step; });
}

Boxes boxes_of(BoxShape shape, const Four& extents, const Axes& axes, int64_t pixels) {
  Four thickness{1, 1, 1, 1};
  if (shape == BoxShape::one_image) pixels = std::min(pixels, extents[1] * extents[2] * extents[3]);
  for (std::size_t i = 1; shape == BoxShape::thick && i < 3; ++i) {
    thickness[i] =
        std::clamp<int64_t>(2 * (axes[i - 1].window - 1), 1, std::min<int64_t>(extents[i], 16));
    pixels = std::max<int64_t>(pixels / thickness[i], 32);
  }
  return {extents, pixels, thickness};
}

}  // namespace sailfin::impl::cpu
