// Resize and Upsample. Which axes change may be known only at run time, so any may.
#include "sailfin/resize.hpp"

#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"

namespace sailfin::onnx {
namespace {

struct Axis {
  [[nodiscard]] bool keeps_extent() const { return input == output; }
  [[nodiscard]] bool is_cropped() const { return start != 0 || end != 1; }
  [[nodiscard]] bool is_copied() const { return keeps_extent() && scale == 1 && !is_cropped(); }

  std::int64_t input;
  std::int64_t output = input;
  float scale = 1;  ///< In ONNX Runtime's type, since its rounding decides extents and pixels.
  double start = 0;
  double end = 1;
};

/// All but the lists.
Resize settings_of(const Node& node) {
  using enum Coordinates;
  Resize settings{.mode = node.choice<ResizeMode>("mode", {{"nearest", ResizeMode::nearest},
                                                           {"linear", ResizeMode::linear},
                                                           {"cubic", ResizeMode::cubic}}),
                  .coordinates = asymmetric,
                  .name = node.name};
  if (node.version < 11) return settings;
  settings.coordinates = node.choice<Coordinates>("coordinate_transformation_mode",
                                                  {{"half_pixel", half_pixel},
                                                   {"half_pixel_symmetric", half_pixel_symmetric},
                                                   {"pytorch_half_pixel", pytorch_half_pixel},
                                                   {"align_corners", align_corners},
                                                   {"asymmetric", asymmetric},
                                                   {"tf_crop_and_resize", crop_and_resize},
                                                   {"tf_half_pixel_for_nn", tf_half_pixel_for_nn}});
  if (settings.mode == ResizeMode::nearest) {
    settings.rounding =
        node.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                               {"round_prefer_ceil", Rounding::half_up},
                                               {"floor", Rounding::down},
                                               {"ceil", Rounding::up}});
  }
  settings.antialias = node.flag("antialias");
  settings.cubic_a = node.real("cubic_coeff_a");
  settings.exclude_outside = node.flag("exclude_outside");
  settings.value = node.real("extrapolation_value");
  return settings;
}

std::int64_t extent_from(double extent) {
  if (std::isnan(extent) || extent < 0 || extent >= 0x1p62)
    reject("an extent of its output would be {}", extent);
  return static_cast<std::int64_t>(extent);
}

void take_sizes(const Node& node, const Dims& sizes, std::span<Axis* const> listed) {
  if (sizes.size() != listed.size())
    reject("sizes is {}; expected {} values", sizes, listed.size());
  for (std::size_t i = 0; Axis * axis : listed) {
    axis->output = sizes[i++];
    if (axis->output < 0 || (axis->input == 0 && axis->output > 0))
      reject("sizes is {}, but an extent of {} cannot become {}", sizes, axis->input, axis->output);
    if (axis->input > 0)
      axis->scale = static_cast<float>(axis->output) / static_cast<float>(axis->input);
  }
  enum class Policy : std::uint8_t { stretch, least, most };
  const auto policy = node.choice<Policy>(
      "keep_aspect_ratio_policy",
      {{"stretch", Policy::stretch}, {"not_larger", Policy::least}, {"not_smaller", Policy::most}});
  if (policy == Policy::stretch) return;
  const auto [least, most] = std::ranges::minmax(listed, {}, &Axis::scale);
  const float scale = (policy == Policy::least ? least : most)->scale;
  for (Axis* axis : listed) {
    axis->scale = scale;
    axis->output = extent_from(std::round(scale * static_cast<float>(axis->input)));
  }
}

void take_scales(const std::vector<double>& scales, std::span<Axis* const> listed) {
  if (scales.size() != listed.size() || std::ranges::min(scales) <= 0)
    reject("scales is {}; expected {} values above 0", scales, listed.size());
  for (std::size_t i = 0; Axis * axis : listed) {
    axis->scale = static_cast<float>(scales[i++]);
    axis->output = extent_from(axis->scale * static_cast<float>(axis->input));
  }
}

void take_roi(const std::vector<double>& roi, std::span<Axis* const> listed) {
  if (roi.size() != 2 * listed.size())
    reject("roi is {}; expected {} values", roi, 2 * listed.size());
  for (std::size_t i = 0; i < listed.size(); ++i) {
    listed[i]->start = roi[i];
    listed[i]->end = roi[listed.size() + i];
  }
}

std::vector<Axis> axes_of(const Builder& builder, const Node& node, bool crops) {
  std::vector<Axis> axes;
  for (const std::int64_t extent : builder.shape(0)) axes.push_back({extent});
  if (axes.empty()) reject("its input is a scalar");
  std::vector<Axis*> all;
  std::ranges::transform(axes, std::back_inserter(all), [](Axis& each) { return &each; });
  std::vector<Axis*> listed;
  for (const std::size_t axis : axes_from(node.list("axes"), axes.size()))
    listed.push_back(all[axis]);

  std::vector<double> scales = builder.reals(node.version < 11 ? 1 : 2);
  if (const auto given = node.find<std::vector<float>>("scales"))
    scales.assign(given->begin(), given->end());
  const Dims sizes = builder.integers(3);
  if (scales.empty() == sizes.empty()) reject("it needs either scales or sizes");
  sizes.empty() ? take_scales(scales, listed) : take_sizes(node, sizes, listed);
  // ONNX Runtime takes one for every axis too.
  if (const auto roi = crops ? builder.reals(1) : std::vector<double>{}; !roi.empty())
    take_roi(roi, roi.size() == 2 * listed.size() ? listed : all);
  return axes;
}

/// Before opset 11, an axis that shrinks rounds up.
Rounding rounding_along(const Node& node, const Resize& settings, const Axis& axis) {
  if (node.version >= 11 || settings.mode != ResizeMode::nearest) return settings.rounding;
  return axis.scale < 1 ? Rounding::up : Rounding::down;
}

/// x is N, C and those axes.
Tensor resized(Builder& builder, const Node& node, const Tensor& x, Resize settings,
               std::span<const Axis> axes) {
  settings.rounding = rounding_along(node, settings, axes.front());
  for (const Axis& axis : axes) {
    settings.output.push_back(axis.output);
    settings.scales.push_back(axis.scale);
    settings.crop_starts.push_back(axis.start);
    settings.crop_ends.push_back(axis.end);
  }
  return resize(builder.graph, x, settings);
}

/// Every mode is separable.
Tensor resized_in_turn(Builder& builder, const Node& node, const Resize& settings,
                       std::span<const Axis> axes) {
  Tensor x = settings.mode == ResizeMode::nearest ? builder.input(0) : builder.wide_input(0);
  Dims shape = builder.shape(0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is_copied()) continue;
    const Dims parts = around(shape, i);
    // A resize that keeps every extent is a copy, whatever its scales. So a spare axis grows.
    const bool needs_spare =
        axes[i].keeps_extent() && !std::ranges::all_of(axes, &Axis::keeps_extent);
    const std::array along{axes[i], needs_spare ? Axis{1, 2, 2} : Axis{1}, Axis{parts[2]}};
    x = builder.reshaped(x, {parts[0], 1, parts[1], 1, parts[2]});
    x = resized(builder, node, x, settings, along);
    if (needs_spare) x = slice(builder.graph, x, {.axis = 3, .start = 0, .count = 1});
    shape[i] = axes[i].output;
  }
  return x;
}

void lower_resize(Builder& builder, const Node& node) {
  const Resize settings = settings_of(node);
  const std::vector<Axis> all =
      axes_of(builder, node, settings.coordinates == Coordinates::crop_and_resize);
  Dims shape;
  std::ranges::transform(all, std::back_inserter(shape), &Axis::output);
  if (count_of(shape) == 0)
    return builder.set_output(0, builder.zeros(node.inputs[0].type.value(), shape), shape);

  const std::span axes{all};
  const auto rounds_alike = [&](const Axis& each) {
    return rounding_along(node, settings, each) == rounding_along(node, settings, axes[2]);
  };
  const bool is_image = axes.size() >= 3 && axes.size() <= 5 &&
                        std::ranges::all_of(axes.first(2), &Axis::is_copied) &&
                        std::ranges::all_of(axes.subspan(2), rounds_alike);
  const Tensor y = is_image ? resized(builder, node, builder.input(0), settings, axes.subspan(2))
                            : resized_in_turn(builder, node, settings, axes);
  builder.set_output(0, y, shape);
}

}  // namespace

std::vector<Operator> resize_operators() {
  const std::vector<Attribute> attributes{{"antialias"},
                                          {"axes"},
                                          {"coordinate_transformation_mode"},
                                          {"cubic_coeff_a"},
                                          {"exclude_outside"},
                                          {"extrapolation_value", nullptr, -HUGE_VAL, HUGE_VAL},
                                          {"keep_aspect_ratio_policy"},
                                          {"mode"},
                                          {"nearest_mode"}};
  return {
      {"Resize", 10, 19, lower_resize, attributes, Weight::light, 1},
      {"Upsample", 7, 9, lower_resize, {{"mode"}, {"scales"}}, Weight::light, 1},
  };
}

}  // namespace sailfin::onnx
