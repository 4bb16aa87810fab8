// Where a sliding window's taps fall, for every operation that has one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "core/attributes.hpp"

namespace sailfin::impl {

inline constexpr std::size_t max_spatial_axes = 5;

/// The taps of one window, along one axis, that fall inside the input.
struct Taps {
  int64_t first = 0;     ///< The first one's number in the window.
  int64_t position = 0;  ///< The input position that it reads; the rest follow a dilation apart.
  int64_t count = 0;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Tap t of output o reads position start(o) + t * dilation.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;  ///< If adaptive, the largest.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  bool adaptive = false;  ///< Windows divide the input evenly; stride is then unused.

  [[nodiscard]] int64_t span() const { return dilation * (window - 1) + 1; }

  [[nodiscard]] int64_t start(int64_t o) const {
    return adaptive ? o * input / output : o * stride - pad_before;
  }

  [[nodiscard]] Taps taps(int64_t o) const {
    const int64_t origin = start(o);
    if (adaptive) return {0, origin, ceil_div((o + 1) * input, output) - origin};
    if (origin >= 0 && origin <= input - span()) return {0, origin, window};
    const int64_t first = origin < 0 ? ceil_div(-origin, dilation) : 0;
    const int64_t count = std::min(window, ceil_div(input - origin, dilation)) - first;
    return count > 0 ? Taps{first, origin + first * dilation, count} : Taps{};
  }

  /// Taps inside the input or its pads. What ceil mode adds beyond them is not padding.
  [[nodiscard]] int64_t padded_taps(int64_t o) const {
    if (adaptive) return taps(o).count;
    return std::min(window, ceil_div(input + pad_after - start(o), dilation));
  }

  /// The outputs whose span holds input position i. With dilation, some have no tap on it.
  [[nodiscard]] Range outputs_over(int64_t i) const {
    if (adaptive) return {i * output / input, ceil_div((i + 1) * output, input)};
    const int64_t begin = std::max<int64_t>(ceil_div(i + pad_before - span() + 1, stride), 0);
    return {begin, std::max(begin, std::min((i + pad_before) / stride + 1, output))};
  }

  /// One window, which is exactly the input.
  [[nodiscard]] bool is_global() const {
    return output == 1 && window == input && pad_before == 0 && (dilation == 1 || input == 1);
  }

  [[nodiscard]] bool has_empty_window() const;
};

using WindowAxes = InlineVector<WindowAxis, max_spatial_axes>;

inline constexpr auto auto_pad_names =
    std::to_array<std::string_view>({"none", "valid", "same_upper", "same_lower"});

/// Reads the SAILFIN_WINDOW_* attributes other than the window's extents, and checks the geometry.
WindowAxes sliding_axes(std::span<const int64_t> input, const Dims& window,
                        const Dims& default_strides, const Attributes& attributes);

WindowAxes adaptive_axes(std::span<const int64_t> input, const Dims& output);

/// Rejects windows that range over more positions than a tensor may have.
void check_range(const WindowAxes& axes);

/// Taps in a whole window, pads included.
int64_t count_taps(const WindowAxes& axes);

/// Rejects a list that lacks one value for each spatial axis, or has one below `least`.
void check_list(const char* name, const Dims& values, std::size_t axes, int64_t least);
/// Null if it is not set.
const Dims* optional_list(const Attributes& attributes, sailfin_attribute id, const char* name,
                          std::size_t axes, int64_t least);

}  // namespace sailfin::impl
