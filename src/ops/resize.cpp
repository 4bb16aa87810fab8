#include "ops/resize.hpp"

#include <array>
#include <cmath>

#include "core/window.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto mode_names = std::to_array<std::string_view>({"nearest", "linear", "cubic"});
constexpr auto coordinates_names = std::to_array<std::string_view>(
    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
     "crop_and_resize", "tf_half_pixel_for_nn"});
constexpr auto rounding_names =
    std::to_array<std::string_view>({"half_down", "half_up", "down", "up"});
constexpr auto convention_names = std::to_array<std::string_view>({"onnx", "pytorch"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_RESIZE_MODE, "mode", ValueForm::choice, mode_names},
    {SAILFIN_RESIZE_OUTPUT_EXTENTS, "output", ValueForm::dims},
    {SAILFIN_RESIZE_SCALES, "scales", ValueForm::reals},
    {SAILFIN_RESIZE_COORDINATES, "coordinates", ValueForm::choice, coordinates_names},
    {SAILFIN_RESIZE_ROUNDING, "rounding", ValueForm::choice, rounding_names},
    {SAILFIN_RESIZE_ANTIALIAS, "antialias", ValueForm::flag},
    {SAILFIN_RESIZE_CUBIC_A, "cubic_a", ValueForm::real},
    {SAILFIN_RESIZE_EXCLUDE_OUTSIDE, "exclude_outside", ValueForm::flag},
    {SAILFIN_RESIZE_CROP_STARTS, "crop_starts", ValueForm::reals},
    {SAILFIN_RESIZE_CROP_ENDS, "crop_ends", ValueForm::reals},
    {SAILFIN_RESIZE_VALUE, "value", ValueForm::real},
    {SAILFIN_RESIZE_CONVENTION, "convention", ValueForm::choice, convention_names},
});

constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_RESIZE_X, "x", input, image},
    {SAILFIN_RESIZE_Y, "y", output, image},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_RESIZE_DY, "dy", input, image},
    {SAILFIN_RESIZE_DX, "dx", output, image},
});

/// With more, a position could overflow f32.
constexpr double most_crop = 0x1p60;
/// Of an axis times its scale. An antialiased filter grows as this shrinks.
constexpr double least_scaled_extent = 0x1p-8;

std::span<const int64_t> spatial(const Tensor& tensor) {
  return std::span<const int64_t>{tensor.extents}.subspan(2);
}

void check_image(const Tensor& tensor, std::string_view port) {
  if (tensor.rank() < 3 || tensor.rank() > 2 + max_resize_axes) {
    reject("{} has rank {}; expected N, C and 1 to {} spatial axes", port, tensor.rank(),
           max_resize_axes);
  }
  const auto [least, most] = std::ranges::minmax(spatial(tensor));
  if (least < 1 || most > max_resize_extent) {
    reject("{} has extents {}; each spatial one must be from 1 to 2^30", port,
           list_text(tensor.extents));
  }
}

}  // namespace

constexpr OperationSpec resize_forward_spec{SAILFIN_RESIZE_FORWARD, "resize_forward", forward_ports,
                                            attribute_table, check_as<Resize>};
constexpr OperationSpec resize_backward_spec{SAILFIN_RESIZE_BACKWARD, "resize_backward",
                                             backward_ports, attribute_table, check_as<Resize>};

Resize::Resize(Operation&& unchecked)
    : Resampling{std::move(unchecked), SAILFIN_RESIZE_BACKWARD, SAILFIN_RESIZE_VALUE},
      mode{attributes().choice<ResizeMode>(SAILFIN_RESIZE_MODE)},
      coordinates{attributes().choice<Coordinates>(SAILFIN_RESIZE_COORDINATES)},
      rounding{attributes().choice<Rounding>(SAILFIN_RESIZE_ROUNDING)},
      convention{attributes().choice<Convention>(SAILFIN_RESIZE_CONVENTION)},
      antialias{mode != ResizeMode::nearest && attributes().flag(SAILFIN_RESIZE_ANTIALIAS)},
      excludes_outside{attributes().flag(SAILFIN_RESIZE_EXCLUDE_OUTSIDE)},
      cubic_a{attributes().real(SAILFIN_RESIZE_CUBIC_A).value_or(-0.75)} {
  check_image(source(), is_backward ? "dy" : "x");
  if (mode != ResizeMode::nearest) check_floating(source(), "x");
  if (!std::isfinite(cubic_a)) reject("cubic_a is {}; it must be finite", cubic_a);
  if (coordinates != Coordinates::crop_and_resize) value = 0;
  if (is_backward) {
    if (result().inferred) reject("dx needs a type and extents, since several give the same dy");
    if (result().rank() != source().rank())
      reject("dx has rank {}, but dy has rank {}", result().rank(), source().rank());
    check_image(result(), "dx");
  }
  read_axes();

  Dims x{source().extents[0], source().extents[1]};
  Dims y = x;
  for (Axis& axis : axes) {
    axis.is_copied = is_copied(axis);
    x.push_back(axis.input);
    y.push_back(axis.output);
  }
  if (is_backward) expect(source_port, type(), y, source());
  expect(result_port, type(), is_backward ? x : y, source());
}

std::span<const double> Resize::numbers(sailfin_attribute id, double least, double most) const {
  const std::span<const double> values = attributes().reals(id);
  const std::string_view label = attributes().spec(id)->name;
  if (attributes().has(id) && values.size() != source().rank() - 2) {
    reject("{} has {} values, but the input has {} spatial axes", label, values.size(),
           source().rank() - 2);
  }
  for (const double each : values) {
    if (std::isnan(each) || each < least || each > most)
      reject("{} holds {}; each value must be from {} to {}", label, each, least, most);
  }
  return values;
}

void Resize::read_axes() {
  const auto inputs = spatial(is_backward ? result() : source());
  const Dims* outputs =
      optional_list(attributes(), SAILFIN_RESIZE_OUTPUT_EXTENTS, "output", inputs.size(), 1);
  const auto scales = numbers(SAILFIN_RESIZE_SCALES, 0, max_resize_extent);
  const auto starts = numbers(SAILFIN_RESIZE_CROP_STARTS, -most_crop, most_crop);
  const auto ends = numbers(SAILFIN_RESIZE_CROP_ENDS, -most_crop, most_crop);
  if (outputs == nullptr && scales.empty()) reject("set output, scales or both");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Axis axis{.input = inputs[i]};
    if (!scales.empty()) {
      axis.scale = scales[i];
      const double scaled = static_cast<double>(axis.input) * scales[i];
      if (scaled < (outputs != nullptr ? least_scaled_extent : 1)) {
        reject("spatial axis {} has no output: its extent is {}, and its scale {}", i, axis.input,
               scales[i]);
      }
      axis.output = static_cast<int64_t>(scaled);
    }
    if (outputs != nullptr) axis.output = (*outputs)[i];
    if (axis.output > max_resize_extent)
      reject("spatial axis {} of y has extent {}; the limit is 2^30", i, axis.output);
    if (coordinates == Coordinates::crop_and_resize) {
      if (!starts.empty()) axis.crop_start = starts[i];
      if (!ends.empty()) axis.crop_end = ends[i];
    }
    axes.push_back(axis);
  }
}

bool Resize::is_copied(const Axis& axis) const {
  const auto keeps_extent = [](const Axis& each) { return each.input == each.output; };
  if (!keeps_extent(axis) || axis.crop_start != 0 || axis.crop_end != 1) return false;
  // Both peers skip such an axis in most of their kernels, whatever its scale.
  if (antialias || std::ranges::all_of(axes, keeps_extent)) return true;
  return convention == Convention::pytorch ? mode != ResizeMode::cubic
                                           : axis.scale.value_or(1) == 1;
}

}  // namespace sailfin::impl
