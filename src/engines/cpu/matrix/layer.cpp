#include "engines/cpu/matrix/layer.hpp"

#include <algorithm>
#include <utility>

namespace sailfin::impl::cpu::matrix {
namespace {

/// Of a window, and of the copy for a box of one place.
constexpr int64_t most_taps = 1024;
constexpr double most_lines = 4096;

/// One of the convolution's axes, or the batch. Steps are in bytes.
struct Dimension {
  [[nodiscard]] bool is_pointwise() const {
    return window.window == 1 && window.pad_before == 0 && window.input == window.output &&
           (window.stride == 1 || window.input == 1);
  }
  [[nodiscard]] bool is_unit() const { return is_pointwise() && window.input == 1; }

  WindowAxis window{};
  int64_t x_step = 0;
  int64_t y_step = 0;
  int64_t tap_step = 0;
  int64_t pixel_step = 0;
};

/// As D, H, N and W, with rows as long as they can be.
std::array<Dimension, 4> dimensions_of(const Convolution& conv) {
  const auto axes = conv.volume_axes();
  const auto x = volume_strides(conv.x());
  const auto y = volume_strides(conv.y());
  std::array<Dimension, 4> all;  // From W to N.
  int64_t taps = 1;
  int64_t pixels = 1;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const WindowAxis axis = i < 3 ? axes.at(2 - i) : WindowAxis{conv.batch(), conv.batch()};
    const std::size_t at = i < 3 ? 4 - i : 0;
    all.at(i) = {axis, x.at(at) * size_of(conv.x().type), y.at(at) * size_of(conv.y().type), taps,
                 pixels};
    taps *= axis.window;
    pixels *= conv.direction == ConvDirection::dgrad ? axis.input : axis.output;
  }
  Dimension& row = all[0];
  for (Dimension& outer : std::span{all}.subspan(1)) {
    const int64_t length = row.window.input;
    if (row.is_unit()) {
      std::swap(row, outer);
    } else if (row.is_pointwise() && outer.is_pointwise() && outer.x_step == length * row.x_step &&
               outer.y_step == length * row.y_step) {
      row.window.input = row.window.output = length * std::exchange(outer, {}).window.input;
    } else if (!outer.is_unit()) {
      break;
    }
  }
  return {all[2], all[1], all[3], all[0]};
}

/// Along one axis.
struct Reach {
  int64_t plane;
  int64_t shift;
  int64_t phase;
};

std::vector<Reach> forward_reaches(const WindowAxis& axis, int64_t taps, Image::Axis& source) {
  std::vector<Reach> reaches;
  std::vector<int64_t>& origins = source.origins = {};
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t origin = tap * axis.dilation % axis.stride - axis.pad_before;
    const int64_t plane = std::ranges::find(origins, origin) - origins.begin();
    if (plane == std::ssize(origins)) origins.push_back(origin);
    reaches.push_back({plane, tap * axis.dilation / axis.stride, 0});
  }
  source.stride = axis.stride;
  source.halo = reaches.back().shift;
  return reaches;
}

std::vector<Reach> backward_reaches(const WindowAxis& axis, Image::Axis& source) {
  std::vector<Reach> reaches;
  const int64_t furthest = floor_div(axis.span() - 1 - axis.pad_before, axis.stride);
  for (int64_t tap = 0; tap < axis.window; ++tap) {
    const int64_t distance = tap * axis.dilation - axis.pad_before;
    const int64_t places = floor_div(distance, axis.stride);
    reaches.push_back({0, furthest - places, distance - places * axis.stride});
  }
  source.origins = {-furthest};
  source.halo = reaches.front().shift;
  return reaches;
}

Image image_of(const Tensor& tensor) {
  const int64_t size = size_of(tensor.type);
  return {.element_bytes = size,
          .channel_step = tensor.extents[1] == 1 ? size : tensor.strides[1] * size};
}

}  // namespace

Range Image::Axis::places_inside(int64_t first, int64_t places) const {
  const auto reaching = [&](int64_t position) {
    const int64_t distance = position - first;
    return std::clamp<int64_t>(stride == 1 ? distance : ceil_div(distance, stride), 0, places);
  };
  return {reaching(0), reaching(extent)};
}

int64_t Image::planes() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= std::ssize(axis.origins);
  return count;
}

std::string_view Layer::refusal(const Convolution& conv) {
  if (conv.x().elements() == 0 || conv.y().elements() == 0) return "a tensor is empty";
  double lines = 1;
  double phases = 1;
  int64_t stride = 1;
  for (const WindowAxis& axis : conv.axes) {
    lines *= static_cast<double>(ceil_div(axis.span(), axis.stride)) *
             static_cast<double>(std::min(axis.stride, axis.window));
    stride = std::max(stride, axis.stride);
    if (conv.direction == ConvDirection::dgrad) phases *= static_cast<double>(axis.stride);
  }
  if (conv.window_taps() > most_taps || lines > most_lines) return "the window is too large";
  return stride > most_taps || phases > most_taps ? "the strides are too large" : "";
}

Layer::Layer(const Convolution& conv)
    : source{image_of(conv.x())},
      result{image_of(conv.y())},
      groups{conv.groups},
      depth{conv.group_channels()},
      columns{conv.group_filters()} {
  const bool backward = conv.direction == ConvDirection::dgrad;
  if (backward) std::swap(source, result);
  if (backward) std::swap(depth, columns);
  source.coding = int8::Coding::of(conv.type(), zero_point_of(conv));
  merged = std::clamp<int64_t>(std::min(chunk_terms() / depth, block_side / columns), 1, groups);

  const std::array<Dimension, 4> dimensions = dimensions_of(conv);
  const WindowAxis& row = dimensions[3].window;
  if (!backward && merged == 1 && 2 * depth <= chunk_terms() && row.dilation == 1 &&
      row.stride <= row.window) {
    source.folded = row.window;
    folded_tap_step = conv.flipped ? -dimensions[3].tap_step : dimensions[3].tap_step;
  }
  for (std::size_t i = 0; i < dimensions.size(); ++i) {
    const auto& [axis, x_step, y_step, tap_step, pixel_step] = dimensions.at(i);
    Image::Axis& from = source.axes.at(i) = {axis.input, x_step};
    Image::Axis& to = result.axes.at(i) = {axis.output, y_step};
    if (backward) std::swap(from, to);
    if (backward) spreads.at(i) = axis.stride;
    pixel_steps.at(i) = pixel_step;
    places.at(i) = ceil_div(to.extent, spreads.at(i));
    const std::vector<Reach> reaches =
        backward ? backward_reaches(axis, from)
                 : forward_reaches(axis, i == 3 ? axis.window / source.folded : axis.window, from);
    for (const Tap& outer : std::exchange(taps, {})) {
      for (int64_t number = 0; const Reach& reach : reaches) {
        Tap& tap = taps.emplace_back(outer);
        tap.number += (conv.flipped ? axis.window - 1 - number : number) * tap_step;
        tap.plane = outer.plane * std::ssize(from.origins) + reach.plane;
        tap.shift.at(i) = reach.shift;
        tap.phase = outer.phase * spreads.at(i) + reach.phase;
        ++number;
      }
    }
  }
  std::ranges::sort(taps, {}, [](const Tap& tap) { return std::pair{tap.phase, tap.number}; });
  for (int64_t i = 0; i < spreads[0] * spreads[1] * spreads[2] * spreads[3]; ++i) {
    const auto own = std::ranges::equal_range(taps, i, {}, &Tap::phase);
    phases.push_back(
        {{i / spreads[3] / spreads[2] / spreads[1], i / spreads[3] / spreads[2] % spreads[1],
          i / spreads[3] % spreads[2], i % spreads[3]},
         {own.begin() - taps.begin(), own.end() - taps.begin()}});
  }

  const Image::Axis& across = source.axes[3];
  shared_padding = across.halo;
  for (const int64_t origin : across.origins) {
    const Range inside = across.places_inside(origin, places[3] + across.halo);
    shared_padding = std::min({shared_padding, inside.begin, places[3] + across.halo - inside.end});
  }
}

Boxes::Boxes(const Layer& layer, const Four& largest) : places{layer.places}, size{largest} {
  const int64_t shared = size[3] == places[3] ? layer.shared_padding : 0;
  for (std::size_t i = size.size(); i-- > 0;) {
    counts[i] = ceil_div(places[i], size[i]);
    pitches[i] = plane_lines;
    plane_lines *= size[i] + layer.source.axes[i].halo - (i == 3 ? shared : 0);
  }
  lines = (layer.source.planes() * plane_lines + shared + block_side) | 1;
}

Box Boxes::operator[](int64_t number) const {
  Box box{};
  for (const std::size_t i : {3, 1, 0, 2}) {  // In the order of a tensor's memory.
    box.begin[i] = number % counts[i] * size[i];
    box.size[i] = std::min(size[i], places[i] - box.begin[i]);
    number /= counts[i];
  }
  return box;
}

}  // namespace sailfin::impl::cpu::matrix
