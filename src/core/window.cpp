#include "core/window.hpp"

#include <functional>
#include <numeric>

namespace sailfin::impl {
namespace {

bool any_nonzero(const Dims* values) {
  return values != nullptr && std::any_of(values->begin(), values->end(), std::identity{});
}

int64_t checked_span(const WindowAxis& axis) {
  constexpr const char* what = "the dilated window";
  return checked_add(checked_multiply(axis.dilation, axis.window - 1, what), 1, what);
}

void pad_to_same(WindowAxis& axis, AutoPad mode) {
  const int64_t last_start = (ceil_div(axis.input, axis.stride) - 1) * axis.stride;
  const int64_t total = std::max<int64_t>(last_start - axis.input + checked_span(axis), 0);
  axis.pad_before = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
  axis.pad_after = total - axis.pad_before;
}

int64_t output_extent(const WindowAxis& axis, bool ceil_mode) {
  constexpr const char* what = "the padded input";
  const int64_t span = checked_span(axis);
  const int64_t padded =
      checked_add(checked_add(axis.input, axis.pad_before, what), axis.pad_after, what);
  // So that WindowAxis can work out any position unchecked.
  checked_add(checked_add(padded, axis.stride, what), std::max(span, axis.dilation), what);
  if (!ceil_mode) return floor_div(padded - span, axis.stride) + 1;
  const int64_t output = ceil_div(padded - span, axis.stride) + 1;
  const bool starts_past_input = (output - 1) * axis.stride >= axis.input + axis.pad_before;
  return starts_past_input ? output - 1 : output;
}

}  // namespace

void check_list(const char* name, const Dims& values, std::size_t axes, int64_t least) {
  if (values.size() != axes) {
    reject("{} {} has {} values, but the input has {} spatial axes", name, list_text(values),
           values.size(), axes);
  }
  if (*std::min_element(values.begin(), values.end()) < least) {
    reject("{} is {}; each value must be at least {}", name, list_text(values), least);
  }
}

const Dims* optional_list(const Attributes& attributes, sailfin_attribute id, const char* name,
                          std::size_t axes, int64_t least) {
  const Dims* values = attributes.dims(id);
  if (values != nullptr) check_list(name, *values, axes, least);
  return values;
}

void check_range(const WindowAxes& axes) {
  double positions = 1;
  for (const WindowAxis& axis : axes) {
    positions *= static_cast<double>(std::max(
        {axis.input + axis.pad_before + axis.pad_after, axis.span(), axis.stride, axis.dilation}));
  }
  if (positions > static_cast<double>(max_elements)) {
    reject("its pads, window, stride and dilation range over {:.3g} positions; the limit is 2^40",
           positions);
  }
}

int64_t count_taps(const WindowAxes& axes) {
  int64_t taps = 1;
  for (const WindowAxis& axis : axes) taps = checked_multiply(taps, axis.window, "the window");
  return taps;
}

bool WindowAxis::has_empty_window() const {
  // Only a dilation wider than the input can step over it from an inner window.
  if (dilation > input && window > 1) return true;
  return taps(0).count == 0 || taps(output - 1).count == 0;
}

WindowAxes sliding_axes(std::span<const int64_t> input, const Dims& window,
                        const Dims& default_strides, const Attributes& attributes) {
  const std::size_t rank = input.size();
  check_list("window", window, rank, 1);
  const Dims* strides = optional_list(attributes, SAILFIN_WINDOW_STRIDES, "stride", rank, 1);
  const Dims* dilations = optional_list(attributes, SAILFIN_WINDOW_DILATIONS, "dilation", rank, 1);
  const Dims* before = optional_list(attributes, SAILFIN_WINDOW_PADS_BEFORE, "pad", rank, 0);
  const Dims* after = optional_list(attributes, SAILFIN_WINDOW_PADS_AFTER, "pad_after", rank, 0);
  const auto auto_pad = attributes.choice<AutoPad>(SAILFIN_WINDOW_AUTO_PAD);
  if (auto_pad != AutoPad::none && (any_nonzero(before) || any_nonzero(after))) {
    reject("give pads or auto_pad, not both");
  }
  const bool same = auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower;

  WindowAxes axes;
  for (std::size_t i = 0; i < rank; ++i) {
    WindowAxis axis{.input = input[i],
                    .window = window[i],
                    .stride = strides != nullptr ? (*strides)[i] : default_strides[i],
                    .dilation = dilations != nullptr ? (*dilations)[i] : 1,
                    .pad_before = before != nullptr ? (*before)[i] : 0};
    axis.pad_after = after != nullptr ? (*after)[i] : axis.pad_before;
    if (same) pad_to_same(axis, auto_pad);
    axis.output = output_extent(axis, !same && attributes.flag(SAILFIN_WINDOW_CEIL_MODE));
    if (axis.output < 1) {
      reject("spatial axis {} has no output: the window spans {}, but the padded input only {}", i,
             axis.span(), axis.input + axis.pad_before + axis.pad_after);
    }
    axes.push_back(axis);
  }
  check_range(axes);
  return axes;
}

WindowAxes adaptive_axes(std::span<const int64_t> input, const Dims& output) {
  check_list("adaptive output", output, input.size(), 1);
  WindowAxes axes;
  for (std::size_t i = 0; i < input.size(); ++i) {
    checked_multiply(input[i], output[i], "input times output extent");
    // Windows start at fractions that are multiples of gcd / output; the largest straddles most.
    const int64_t latest_start = output[i] - std::gcd(input[i], output[i]);
    axes.push_back({.input = input[i],
                    .output = output[i],
                    .window = ceil_div(latest_start + input[i], output[i]),
                    .adaptive = true});
  }
  return axes;
}

}  // namespace sailfin::impl
