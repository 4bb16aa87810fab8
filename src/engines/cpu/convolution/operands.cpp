#include "engines/cpu/convolution/operands.hpp"

#include <algorithm>

namespace sailfin::impl::cpu {

Box clip_terms(Box terms, const Box& pixels, const Axes& axes) {
  for (std::size_t i = 1; i < terms.size.size(); ++i) {
    const WindowAxis& axis = axes[i - 1];
    const Range outputs = range_of(pixels, i);
    const Range taps =
        multiples_in({-axis.start(outputs.end - 1), axis.input - axis.start(outputs.begin)},
                     axis.dilation, range_of(terms, i));
    terms.begin[i] = taps.begin;
    terms.size[i] = std::max<int64_t>(std::min(taps.end, axis.window) - taps.begin, 0);
  }
  return terms;
}

TermBlocks::TermBlocks(const Four& extents, int64_t most_terms, bool channels_inner)
    : boxes_{channels_inner ? Four{extents[1], extents[2], extents[3], extents[0]} : extents,
             most_terms},
      channels_inner_{channels_inner} {}

Four TermBlocks::steps(const Box& terms) const {
  Four steps = packed_steps(terms.size, channels_inner_ ? terms.size[0] : 1);
  if (channels_inner_) steps[0] = 1;
  return steps;
}

Box TermBlocks::restored(Box box) const {
  const auto turned = [](const Four& of) { return Four{of[3], of[0], of[1], of[2]}; };
  return channels_inner_ ? Box{turned(box.begin), turned(box.size)} : box;
}

Operands::Operands(const Convolution& convolution)
    : conv{&convolution},
      backward{convolution.direction == ConvDirection::dgrad},
      x{convolution.x()},
      y{convolution.y()},
      filter{convolution.weights(), backward, convolution.groups},
      axes{convolution.volume_axes()} {
  const WeightPanels packed{convolution.weights(), convolution.direction, convolution.groups};
  if (convolution.weights().opaque && packed.applies()) panels = packed;
}

Copy Operands::weights_of(int64_t group, Range columns, const Box& terms, const Four& buffer_steps,
                          int64_t buffer_column_step) const {
  Copy copy{.offset = filter.offset(group, columns.begin, terms.begin[0])};
  if (panels) {
    const int64_t width = panels->panel_columns();
    const int64_t panel = group * panels->group_panels() + columns.begin / width;
    copy.offset = panel * panel_step() + filter.offset(0, columns.begin % width, terms.begin[0]);
  }
  copy.axes[0] = {terms.size[0], filter.depth_step, buffer_steps[0]};
  for (std::size_t i = 1; i < terms.size.size(); ++i) {
    const int64_t step = filter.window_steps[i - 1];
    const int64_t tap = terms.begin[i];
    copy.offset += (conv->flipped ? filter.window[i - 1] - 1 - tap : tap) * step;
    copy.axes[i] = {terms.size[i], conv->flipped ? -step : step, buffer_steps[i]};
  }
  copy.axes.back() = {length(columns), filter.column_step, buffer_column_step};
  return copy;
}

Copy Operands::bias_of(Range channels) const {
  const int64_t step = conv->bias().strides[0];
  return {.offset = channels.begin * step, .axes = {Copy::Axis{length(channels), step, 1}}};
}

}  // namespace sailfin::impl::cpu
