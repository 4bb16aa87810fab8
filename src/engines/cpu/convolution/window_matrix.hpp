// Where the windows of some pixels lie in x, clipped to what exists.
#pragma once

#include "engines/cpu/convolution/operands.hpp"

namespace sailfin::impl::cpu {

/// Some channels of a box of x: all of the tensor, or a buffer that dgrad adds windows to.
struct Region {
  Box box;
  Four steps;
  int64_t channel_step;
  int64_t first_channel;  ///< The place of a term's channel 0.
};

/// The pixels of dy that have one of those taps in a box of dx, or around it.
inline Box pixels_over(Box box, const Box& terms, const Axes& axes) {
  for (std::size_t i = 1; i < box.size.size(); ++i) {
    const WindowAxis& axis = axes[i - 1];
    const Range inside = shifted(range_of(box, i), axis.pad_before);
    const Range taps = range_of(terms, i);
    const Range outputs = multiples_in(
        {inside.begin - (taps.end - 1) * axis.dilation, inside.end - taps.begin * axis.dilation},
        axis.stride, {0, axis.output});
    box.begin[i] = outputs.begin;
    box.size[i] = length(outputs);
  }
  return box;
}

/// The matrix that has a row for each pixel, and a column for each term.
struct WindowMatrix {
  const Axes& axes;
  Box pixels;
  Box terms;
  Four term_steps;
  int64_t pitch;

  /// The axis along which one copy takes several pixels.
  [[nodiscard]] std::size_t run_axis() const {
    std::size_t longest = 3;
    for (std::size_t i = 3; i-- > 0;) longest = pixels.size[i] > pixels.size[longest] ? i : longest;
    return longest;
  }

  /// The pixels along an axis that have all of their taps in the region.
  [[nodiscard]] Range inner_pixels(const Region& region, std::size_t i) const {
    if (i == 0) return range_of(pixels, 0);
    const WindowAxis& axis = axes[i - 1];
    const Range inside = shifted(range_of(region.box, i), axis.pad_before);
    const Range taps = range_of(terms, i);
    return multiples_in(
        {inside.begin - taps.begin * axis.dilation, inside.end - (taps.end - 1) * axis.dilation},
        axis.stride, range_of(pixels, i));
  }

  /// What the region has of the windows of `count` pixels from one on.
  [[nodiscard]] Copy windows_at(const Region& region, const Four& pixel, std::size_t along,
                                int64_t count) const {
    const Four rows = packed_steps(pixels.size, pitch);
    Copy copy{.offset = (region.first_channel + terms.begin[0]) * region.channel_step +
                        (pixel[0] - region.box.begin[0]) * region.steps[0],
              .buffer_offset = (pixel[0] - pixels.begin[0]) * rows[0]};
    copy.axes[0] = {terms.size[0], region.channel_step, term_steps[0]};
    for (std::size_t i = 1; i < pixel.size(); ++i) {
      const WindowAxis& axis = axes[i - 1];
      const int64_t origin = axis.start(pixel[i]) - region.box.begin[i];
      const Range taps =
          multiples_in({-origin, region.box.size[i] - origin}, axis.dilation, range_of(terms, i));
      if (length(taps) == 0) return Copy::nothing();
      copy.offset += (origin + taps.begin * axis.dilation) * region.steps[i];
      copy.buffer_offset +=
          (pixel[i] - pixels.begin[i]) * rows[i] + (taps.begin - terms.begin[i]) * term_steps[i];
      copy.axes[i] = {length(taps), length(taps) > 1 ? axis.dilation * region.steps[i] : 0,
                      term_steps[i]};
    }
    const int64_t stride = along > 0 && count > 1 ? axes[along - 1].stride : 1;
    copy.axes.back() = {count, stride * region.steps[along], rows[along]};
    return copy;
  }

  template <class Visit>
  void for_each_copy(const Region& region, const Visit& visit) const {
    const std::size_t along = run_axis();
    const Range inner = inner_pixels(region, along);
    const Range line = range_of(pixels, along);
    Four lines = pixels.size;
    lines[along] = 1;
    const Boxes starts{lines, 1};
    for (int64_t number = 0; number < starts.count(); ++number) {
      Four pixel = starts[number].begin;
      for (std::size_t i = 0; i < pixel.size(); ++i) pixel[i] += pixels.begin[i];
      for (int64_t count = 0; pixel[along] < line.end; pixel[along] += count) {
        count = pixel[along] == inner.begin ? std::max<int64_t>(length(inner), 1) : 1;
        visit(windows_at(region, pixel, along, count));
      }
    }
  }

  /// Of those copies, for a box in the middle.
  [[nodiscard]] Work work(const Region& region, const Registers& registers) const {
    const std::size_t along = run_axis();
    Copy copy;
    double outer = 0;  // Pixels of a line that need copies of their own.
    copy.axes[0] = {terms.size[0], region.channel_step, term_steps[0]};
    copy.axes.back() = {pixels.size[along], region.steps[along],
                        packed_steps(pixels.size, pitch)[along]};
    for (std::size_t i = 1; i < pixels.size.size(); ++i) {
      const WindowAxis& axis = axes[i - 1];
      copy.axes[i] = {terms.size[i], terms.size[i] > 1 ? axis.dilation * region.steps[i] : 0,
                      term_steps[i]};
      if (i != along) continue;
      copy.axes.back().step *= pixels.size[i] > 1 ? axis.stride : 0;
      const int64_t room = region.box.size[i] - (terms.size[i] - 1) * axis.dilation;
      const int64_t met = std::min(axis.output, (2 * region.box.size[i] - room) / axis.stride + 1);
      const double inner = product(std::clamp<int64_t>(ceil_div(room, axis.stride), 0, met));
      outer = product(pixels.size[i]) * (1 - inner / product(met));
    }
    return Work{}.add(copy.work(registers).add({.setups = 1 + 2 * outer}),
                      product(pixels.pixels() / pixels.size[along]));
  }
};

}  // namespace sailfin::impl::cpu
