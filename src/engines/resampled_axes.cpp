#include "engines/resampled_axes.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engines/elements.hpp"

namespace sailfin::impl {
namespace {

using sf::PadMap;
using sf::ResizeMap;

static_assert(int{PadMap::reflect} == SAILFIN_BORDER_REFLECT &&
              int{PadMap::replicate} == SAILFIN_BORDER_REPLICATE &&
              int{PadMap::circular} == SAILFIN_BORDER_CIRCULAR);

/// A longer axis that is only copied is not worth a table.
constexpr int64_t longest_copied_table = 1 << 16;

PadMap map_of(Border border, const Padding::Axis& axis) {
  const int64_t period = border == Border::reflect ? 2 * (axis.kept - 1) : axis.kept;
  return {.output = axis.output(),
          .first = axis.first,
          .kept = axis.kept,
          .origin = axis.before + axis.first,
          .period = std::max<int64_t>(period, 1),
          .margin = std::max(std::abs(axis.before), std::abs(axis.after)) + 1,
          .border = static_cast<PadMap::Border>(border)};
}

/// The scale of an axis and its placement, in one arithmetic.
template <class Real>
class Geometry {
 public:
  Geometry(const Resize& resize, const Resize::Axis& axis)
      : resize_{&resize},
        axis_{axis},
        is_pytorch_{resize.convention == Convention::pytorch},
        in_{static_cast<Real>(axis.input)},
        out_{static_cast<Real>(axis.output)},
        scale_{axis.scale ? static_cast<Real>(*axis.scale) : out_ / in_},
        step_{axis.scale ? static_cast<Real>(1 / *axis.scale) : in_ / out_} {
    if (resize.coordinates == Coordinates::align_corners)
      step_ = out_ > 1 ? (in_ - 1) / (out_ - 1) : 0;
  }

  [[nodiscard]] double step() const { return is_pytorch_ ? double{step_} : 1 / double{scale_}; }

  [[nodiscard]] sf::Placement<Real> placement() const {
    const auto start = static_cast<Real>(axis_.crop_start);
    const auto end = static_cast<Real>(axis_.crop_end);
    switch (resize_->coordinates) {
      case Coordinates::half_pixel:
      case Coordinates::half_pixel_symmetric:
        break;
      case Coordinates::pytorch_half_pixel:
        if (out_ == 1) return {.multiplier = 0};
        break;
      case Coordinates::align_corners:
        if (!is_pytorch_) return between(0, 1);
        // With antialiasing, PyTorch takes only the step from the corners.
        if (!resize_->antialias) return scaled(0, 0);
        break;
      case Coordinates::asymmetric:
        return scaled(0, 0);
      case Coordinates::crop_and_resize:
        if (out_ == 1) return {.multiplier = 0, .offset = (start + end) / 2 * (in_ - 1)};
        return between(start, end);
      case Coordinates::tf_half_pixel_for_nn:
        return scaled(0.5, 0);
    }
    return scaled(0.5, -0.5);
  }

  /// ONNX Runtime works out this one in f64, from an offset in f32.
  [[nodiscard]] sf::Placement<double> symmetric_placement() const {
    const Real offset = in_ / 2 * (1 - out_ / (scale_ * in_));
    return {.shift = 0.5, .divisor = scale_, .offset = double{offset} - 0.5};
  }

 private:
  /// PyTorch multiplies by a step, where ONNX Runtime divides by a scale.
  [[nodiscard]] sf::Placement<Real> scaled(Real shift, Real offset) const {
    return {shift, 1, is_pytorch_ ? step_ : 1, is_pytorch_ ? 1 : scale_, offset};
  }
  [[nodiscard]] sf::Placement<Real> between(Real start, Real end) const {
    return {0, end - start, in_ - 1, std::max<Real>(out_ - 1, 1), start * (in_ - 1)};
  }

  const Resize* resize_;
  Resize::Axis axis_;
  bool is_pytorch_;
  Real in_;
  Real out_;
  Real scale_;
  Real step_;
};

float rounds_up_above(const Resize& resize) {
  if (resize.rounding == Rounding::down) return 1;
  if (resize.rounding == Rounding::up) return 0;
  // To ONNX Runtime, a fraction within 1e-6 of a half is a tie. These are the ends of that range.
  const bool is_onnx = resize.convention == Convention::onnx;
  if (resize.rounding == Rounding::half_down) return is_onnx ? 0.5F + 16 * 0x1p-24F : 0.5F;
  return 0.5F - (is_onnx ? 34.0F : 1.0F) * 0x1p-25F;
}

template <class Real>
ResizeMap map_of(const Resize& resize, const Resize::Axis& axis) {
  const Geometry<Real> geometry{resize, axis};
  const sf::Placement<Real> place = geometry.placement();
  ResizeMap map{
      .input = axis.input,
      .output = axis.output,
      .filter = static_cast<ResizeMap::Filter>(ResizeMap::nearest + static_cast<int>(resize.mode)),
      .arithmetic = ResizeMap::in_f64,
      .rounds_up_above = rounds_up_above(resize),
      .crops = resize.coordinates == Coordinates::crop_and_resize,
      .excludes_outside = resize.excludes_outside,
      .wide = {place.shift, place.stretch, place.multiplier, place.divisor, place.offset},
      .widening = resize.antialias ? std::max(geometry.step(), 1.0) : 1,
      .cubic_a = resize.cubic_a};
  const bool is_symmetric = resize.coordinates == Coordinates::half_pixel_symmetric;
  if (is_symmetric) map.wide = geometry.symmetric_placement();
  if constexpr (std::is_same_v<Real, float>) {
    map.arithmetic = is_symmetric ? ResizeMap::in_f64_then_f32 : ResizeMap::in_f32;
    map.narrow = place;
  }
  map.narrowing = 1 / map.widening;
  map.origin = map.wide(0);
  if (resize.mode == ResizeMode::nearest) {
    map.origin += 0.5 - map.rounds_up_above;
  } else {
    map.reach = (resize.mode == ResizeMode::linear ? 1 : 2) * map.widening;
    map.room = resize.mode == ResizeMode::linear && !resize.antialias ? 0 : map.reach + 1;
  }
  // A step of next to nothing is taken as one that leaves every element on the same taps.
  const double step = map.wide.stretch * map.wide.multiplier / map.wide.divisor;
  map.rate = (step < 0 ? -1 : 1) / std::max(std::abs(step), 0x1p-60);
  return map;
}

/// `map_at` gives nothing for an axis that is copied.
template <class Map>
ResampledAxes<Map> in_memory_order(const Resampling& operation, const auto& map_at) {
  const Tensor& source = operation.source();
  const Tensor& result = operation.result();
  ResampledAxes<Map> given;
  for (std::size_t i = result.rank(); i-- > 0;) {
    const std::optional<Map> map = map_at(i);
    if (!map && result.extents[i] == 1) continue;
    given.push_back({result.extents[i], source.extents[i], result.strides[i], source.strides[i],
                     !map, map.value_or(Map::copying(result.extents[i]))});
  }
  // The result's stride says nothing where its extent is 1.
  const auto sort_by = [&](auto stride) {
    std::ranges::stable_sort(given, {}, [&](const auto& axis) { return std::abs(axis.*stride); });
  };
  const bool is_flat = std::ranges::count(given, 1, &ResampledAxis<Map>::extent) > 0;
  sort_by(&ResampledAxis<Map>::to);
  if (is_flat) sort_by(&ResampledAxis<Map>::from);

  ResampledAxes<Map> axes;
  if (!given.empty() && !given[0].is_copied) axes.push_back({});
  for (const ResampledAxis<Map>& axis : given) {
    ResampledAxis<Map>* inner = axes.empty() ? nullptr : &axes.back();
    if (inner != nullptr && inner->is_copied && axis.is_copied &&
        axis.to == inner->to * inner->extent && axis.from == inner->from * inner->extent) {
      inner->source_extent = inner->extent *= axis.extent;
      inner->map = Map::copying(inner->extent);
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() <= slice_axis) axes.push_back({});
  return axes;
}

}  // namespace

ResampledAxes<PadMap> resampled_axes(const Padding& padding) {
  return in_memory_order<PadMap>(padding, [&](std::size_t i) {
    Padding::Axis axis = padding.axes[i];
    if (padding.is_backward && padding.only_moves())
      axis = {axis.output(), -axis.before, -axis.after, 0, axis.output()};
    const bool is_copied = axis.before == 0 && axis.after == 0;
    return is_copied ? std::nullopt : std::optional{map_of(padding.border, axis)};
  });
}

ResampledAxes<ResizeMap> resampled_axes(const Resize& resize) {
  return in_memory_order<ResizeMap>(resize, [&](std::size_t i) -> std::optional<ResizeMap> {
    if (i < 2 || resize.axes[i - 2].is_copied) return std::nullopt;
    return resize.position_type() == DType::f64 ? map_of<double>(resize, resize.axes[i - 2])
                                                : map_of<float>(resize, resize.axes[i - 2]);
  });
}

ResampledAxes<ResizeMap> filtered_axes(const Resize& resize) {
  ResampledAxes<ResizeMap> given = resampled_axes(resize);
  std::stable_partition(given.begin() + 1, given.end(),
                        [](const auto& axis) { return !axis.is_copied; });
  ResampledAxes<ResizeMap> axes;
  for (const ResampledAxis<ResizeMap>& axis : given) {
    const bool is_long = axis.is_copied && axis.extent > longest_copied_table;
    while (is_long && !axes.empty() && axes.size() <= row_axis) axes.push_back({});
    if (axes.size() <= slice_axis || !axis.is_copied || axis.extent > 1) axes.push_back(axis);
  }
  return axes;
}

int64_t most_sources(const ResizeMap& map, bool is_backward, int64_t results) {
  if (map.filter == ResizeMap::copy) return results;
  const auto input = static_cast<double>(map.input);
  const double rounding = (input + map.reach + std::abs(map.origin) + 1) * 0x1p-20;
  const auto gaps = static_cast<double>(results - 1);
  if (!is_backward) {
    const double moved = results > 1 ? gaps / std::abs(map.rate) + rounding : 0;
    const double spread = std::ceil(moved + 2 * map.reach) + (map.widening == 1 ? 0 : 1);
    return static_cast<int64_t>(std::min(spread, input));
  }
  const double spread = (gaps + 2 * map.reach + rounding) * std::abs(map.rate) + 1;
  auto most = static_cast<int64_t>(std::min(spread, static_cast<double>(map.output)));
  // Positions outside x read its first two elements, or its last.
  for (const int64_t start : std::array<int64_t, 3>{0, 1, map.input - results}) {
    const sf::Span low = sources(map, true, std::clamp<int64_t>(start, 0, map.input - 1));
    const sf::Span high = sources(map, true, std::min<int64_t>(start + results, map.input) - 1);
    most = std::max<int64_t>({most, high.end() - low.first, low.end() - high.first});
  }
  return most;
}

std::array<std::byte, 8> value_bytes(const Resampling& operation) {
  alignas(8) std::array<std::byte, 8> bytes{};
  for (int64_t i = 0; i < std::ssize(bytes) / size_of(operation.type()); ++i)
    store(operation.type(), bytes.data(), i, operation.value);
  return bytes;
}

}  // namespace sailfin::impl
