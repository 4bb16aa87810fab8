#include "ops/transposed_window.hpp"

#include <functional>

namespace sailfin::impl {
namespace {

constexpr const char* what = "the transposed convolution's output";

int64_t value_or(const Dims* values, std::size_t axis, int64_t fallback) {
  return values != nullptr ? (*values)[axis] : fallback;
}

bool any_nonzero(const Dims* values) {
  return values != nullptr && std::any_of(values->begin(), values->end(), std::identity{});
}

/// From the first window's first tap to the last one's last.
int64_t covered(const WindowAxis& axis) {
  const int64_t last_tap = checked_multiply(axis.dilation, axis.window - 1, what);
  return checked_add(
      checked_add(checked_multiply(axis.output - 1, axis.stride, what), last_tap, what), 1, what);
}

}  // namespace

WindowAxes transposed_axes(std::span<const int64_t> y, std::span<const int64_t> window,
                           const Attributes& attributes) {
  const auto list = [&](sailfin_attribute id, const char* name, int64_t least) {
    return optional_list(attributes, id, name, y.size(), least);
  };
  const Dims* strides = list(SAILFIN_WINDOW_STRIDES, "stride", 1);
  const Dims* dilations = list(SAILFIN_WINDOW_DILATIONS, "dilation", 1);
  const Dims* before = list(SAILFIN_WINDOW_PADS_BEFORE, "pad", 0);
  const Dims* after = list(SAILFIN_WINDOW_PADS_AFTER, "pad_after", 0);
  const Dims* extras = list(SAILFIN_CONVOLUTION_OUTPUT_PADDING, "output_padding", 0);
  const Dims* extents = list(SAILFIN_CONVOLUTION_OUTPUT_EXTENTS, "output_extents", 1);
  const auto auto_pad = attributes.choice<AutoPad>(SAILFIN_WINDOW_AUTO_PAD);
  if (any_nonzero(before) || any_nonzero(after)) {
    if (auto_pad != AutoPad::none) reject("give pads or auto_pad, not both");
    if (extents != nullptr) reject("give pads or output_extents, not both");
  }
  const bool same = auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower;

  WindowAxes axes;
  for (std::size_t i = 0; i < y.size(); ++i) {
    WindowAxis axis{.output = y[i],
                    .window = window[i],
                    .stride = value_or(strides, i, 1),
                    .dilation = value_or(dilations, i, 1),
                    .pad_before = value_or(before, i, 0)};
    const int64_t extra = value_or(extras, i, 0);
    if (extra >= std::max(axis.stride, axis.dilation)) {
      reject(
          "output_padding is {} on spatial axis {}; it must be below the stride, {}, or the "
          "dilation, {}",
          extra, i, axis.stride, axis.dilation);
    }
    const int64_t whole = checked_add(covered(axis), extra, what);
    if (same || extents != nullptr) {
      axis.input = value_or(extents, i, checked_multiply(axis.output, axis.stride, what));
      const int64_t total = std::max<int64_t>(whole - axis.input, 0);
      axis.pad_before = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
    } else {
      const int64_t pads = checked_add(axis.pad_before, value_or(after, i, axis.pad_before), what);
      axis.input = whole - pads;
      if (axis.input < 1) {
        reject("spatial axis {} has no output: the windows cover {}, and the pads remove {}", i,
               whole, pads);
      }
    }
    axis.pad_after = std::max<int64_t>(covered(axis) - axis.pad_before - axis.input, 0);
    // So that WindowAxis can work out any position unchecked.
    checked_add(checked_multiply(std::max(whole, axis.input), 2, what),
                checked_add(axis.stride, axis.dilation, what), what);
    axes.push_back(axis);
  }
  check_range(axes);
  return axes;
}

}  // namespace sailfin::impl
