// Windows that tile the image are a pointwise layer over a copy whose pixels are whole windows.
#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

/// With more, the GEMMs read the image well enough where it lies.
constexpr int64_t most_channels = 7;

Remap& then_window(Remap& remap, const ConvTask& task, int64_t pitch) {
  remap.then_axis(1, pitch);
  for (const std::size_t axis : {4, 3, 2}) remap.then_axis(axis, task.axes.at(axis - 2).window);
  return remap;
}

Refusal check(const ConvTask& task) {
  const auto tiles = [](const WindowAxis& axis) {
    return axis.window == axis.stride && axis.span() == axis.window;
  };
  if (task.groups != 1 || task.group_channels > most_channels ||
      !std::ranges::all_of(task.axes, tiles)) {
    return "its windows do not tile an image of a few channels";
  }
  if (task.is(ConvDirection::dgrad) && (task.bias || task.accumulate))
    return "its dgrad has no bias or accumulation";
  return task.small ? "" : "the tensors need 64-bit offsets";
}

}  // namespace

Refusal add_patches(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check(task); !refusal.empty()) return refusal;
  const bool is_dgrad = task.is(ConvDirection::dgrad);
  const int64_t granule = granule_of(task.type());
  const int64_t pitch = round_up(task.group_channels, granule / std::gcd(granule, task.taps()));
  const int64_t depth = pitch * task.taps();

  ConvTask inner = task;
  Five extents{task.batch(), depth};
  Remap image{task.x};
  then_window(image, task, pitch);
  for (const std::size_t axis : {4, 3, 2}) {
    const WindowAxis& outer = task.axes.at(axis - 2);
    // Dgrad must also cover what no window does.
    extents.at(axis) =
        is_dgrad ? ceil_div(outer.input + outer.pad_before, outer.stride) : outer.output;
    inner.axes.at(axis - 2) = {.input = outer.output, .output = extents.at(axis)};
    Five moves{};
    moves.at(axis) = outer.stride;
    image.then(extents.at(axis), moves).origin.at(axis) = -outer.pad_before;
  }
  image.then_axis(0, task.batch());
  if (image.elements() >= 1 << 30) return "the tensors need 64-bit offsets";
  Operand patches = Operand::interleaved(task.type(), extents, depth);
  patches.address =
      is_dgrad ? steps.allocate(image.elements() * size_of(task.type())) : add_gather(steps, image);

  // Dgrad is an fprop from dy whose filters are the places in a window.
  inner.direction = is_dgrad ? ConvDirection::fprop : task.direction;
  inner.group_channels = is_dgrad ? task.group_filters : depth;
  inner.group_filters = is_dgrad ? depth : task.group_filters;
  inner.x = is_dgrad ? task.y : patches;
  inner.y = is_dgrad ? patches : task.y;
  if (const Refusal refusal = take_best_units(steps.gpu, inner); !refusal.empty()) return refusal;

  Remap weights{task.unflipped_weights()};
  if (is_dgrad) weights.then_axis(0, round_up(task.group_filters, granule));
  then_window(weights, task, pitch);
  if (!is_dgrad) weights.then_axis(0, task.group_filters);
  if (task.is(ConvDirection::wgrad)) {
    inner.y = readable(steps, inner, inner.y);
    Partials partials{};
    const Refusal refusal = add_wgrad_gemm(steps, inner, variant, partials);
    if (refusal.empty()) add_scatter(steps, weights, partials, task.accumulate);
    return refusal;
  }
  use_packed_weights(inner, add_gather(steps, weights));
  inner.x = readable(steps, inner, inner.x);
  const Refusal refusal = add_fprop_dgrad_gemm(steps, inner, variant);
  if (is_dgrad) add_scatter(steps, image, {patches.address, patches.type}, false);
  return refusal;
}

}  // namespace sailfin::impl::gpu
