#include "engines/gpu/convolution/formula.hpp"

#include <algorithm>
#include <cstring>

namespace sailfin::impl::gpu {
namespace {

sf::FormulaAxis axis_of(const WindowAxis& axis, bool is_dgrad) {
  return {.results = divider(is_dgrad ? axis.input : axis.output),
          .window = divider(axis.window),
          .spread = divider(is_dgrad ? axis.stride : 1),
          .sources = is_dgrad ? axis.output : axis.input,
          .stride = is_dgrad ? 1 : axis.stride,
          .dilation = is_dgrad ? -axis.dilation : axis.dilation,
          .pad = is_dgrad ? -axis.pad_before : axis.pad_before};
}

}  // namespace

void bind_formula(Steps& steps, std::size_t offset) {
  const ConvTask& task = steps.stated;
  const bool is_dgrad = task.is(ConvDirection::dgrad);
  const Operand& source = is_dgrad ? task.y : task.x;
  const Operand& result = is_dgrad ? task.x : task.y;
  const Operand weights = task.unflipped_weights();
  sf::Formula f{};
  std::ranges::copy(source.strides, f.source_strides);
  std::ranges::copy(weights.strides, f.weight_strides);
  std::ranges::copy(result.strides, f.result_strides);
  if (is_dgrad) std::swap(f.weight_strides[0], f.weight_strides[1]);
  f.weight_group_step = task.group_filters * weights.strides[0];
  f.bias_step = task.bias ? task.bias->strides[1] : 0;
  for (std::size_t i = 0; i < task.axes.size(); ++i) f.axes[i] = axis_of(task.axes[i], is_dgrad);
  f.group_depth = divider(is_dgrad ? task.group_filters : task.group_channels);
  f.group_columns = divider(is_dgrad ? task.group_channels : task.group_filters);
  f.pixels = task.batch() * result.plane();
  f.accumulate = task.accumulate;

  Launch& launch = steps.recipe.launches.back();
  std::memcpy(&launch.arguments[offset], &f, sizeof f);
  launch.pointers.insert(
      launch.pointers.end(),
      {{source.address, offset + offsetof(sf::Formula, source)},
       {weights.address, offset + offsetof(sf::Formula, weights)},
       {result.address, offset + offsetof(sf::Formula, result)},
       {task.bias ? task.bias->address : Address{}, offset + offsetof(sf::Formula, bias)}});
}

}  // namespace sailfin::impl::gpu
