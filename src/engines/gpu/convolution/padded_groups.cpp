// Wide groups that are not whole granules. The GEMMs would merge up to eight of them, and multiply
// mostly zeros. Copies of the tensors give each group a few channels of zeros instead.
#include <algorithm>
#include <utility>

#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Narrower ones are merged anyway, to fill a tile.
constexpr int64_t least_width = 17;

/// A tensor's copy, and how it lies in the tensor.
struct Padded {
  Remap remap;
  Operand copy;

  Operand gathered(Steps& steps) const { return at(add_gather(steps, remap)); }
  Operand allocated(Steps& steps) const {
    return at(steps.allocate(copy.elements() * size_of(copy.type)));
  }

 private:
  [[nodiscard]] Operand at(Address address) const {
    Operand placed = copy;
    placed.address = address;
    return placed;
  }
};

Padded padded_image(const Operand& image, int64_t groups, int64_t pitch) {
  Remap remap{image};
  remap.filled = image.extents[1] / groups;
  remap.then_axis(1, pitch).then(groups, {0, remap.filled}).then_plane();
  Five extents = image.extents;
  extents[1] = groups * pitch;
  return {remap.then_axis(0, extents[0]), Operand::interleaved(image.type, extents, extents[1])};
}

/// Groups take a spatial axis of their own, so that a group's last filter bounds its padding.
Padded padded_weights(const ConvTask& task, const ConvTask& inner, int64_t tap_step) {
  Operand grouped = task.weights;
  const auto [filter_step, channel_step] = std::pair{grouped.strides[0], grouped.strides[1]};
  grouped.extents = {task.group_filters, task.group_channels, task.groups, 1, task.taps()};
  grouped.strides = {filter_step, channel_step, task.group_filters * filter_step, 0, tap_step};
  Remap remap{grouped};
  remap.then_axis(1, inner.group_channels).then_axis(4, task.taps());
  remap.then_axis(0, inner.group_filters).then_axis(2, task.groups);
  Five extents = task.weights.extents;
  extents[0] = task.groups * inner.group_filters;
  extents[1] = inner.group_channels;
  return {remap, Operand::interleaved(grouped.type, extents, extents[1])};
}

}  // namespace

Refusal add_padded_groups(Steps& steps, ConvTask task, std::string_view variant) {
  const int64_t granule = granule_of(task.type());
  if (task.groups == 1 || (task.group_channels | task.group_filters) % granule == 0 ||
      std::max(task.group_channels, task.group_filters) < least_width)
    return "it needs wide groups that are not multiples of 16 bytes";
  const std::optional<int64_t> tap_step = task.weights.flat_step();
  if (!tap_step || task.accumulate || !task.small)
    return "it takes no accumulation, uneven taps or 64-bit offsets";

  ConvTask inner = task;
  inner.group_channels = round_up(task.group_channels, granule);
  inner.group_filters = round_up(task.group_filters, granule);
  const Padded x = padded_image(task.x, task.groups, inner.group_channels);
  const Padded y = padded_image(task.y, task.groups, inner.group_filters);
  const Padded weights = padded_weights(task, inner, *tap_step);
  const Padded& result = task.is(ConvDirection::fprop)   ? y
                         : task.is(ConvDirection::dgrad) ? x
                                                         : weights;
  Address written;
  for (const auto& [padded, operand] :
       {std::pair{&x, &inner.x}, {&y, &inner.y}, {&weights, &inner.weights}}) {
    if (padded->copy.elements() >= 1 << 30) return "its copies would need 64-bit offsets";
    *operand = padded == &result ? padded->allocated(steps) : padded->gathered(steps);
    if (padded == &result) written = operand->address;
  }
  if (task.bias)
    inner.bias =
        padded_image(*task.bias, task.groups, result.copy.extents[1] / task.groups).gathered(steps);
  if (const Refusal refusal = take_best_units(steps.gpu, inner); !refusal.empty()) return refusal;

  // Any sum that is worked out again is one of the padded layer.
  const ConvTask stated = std::exchange(steps.stated, inner);
  const ConvFamily gemm = inner.units == Units::hopper ? add_hopper
                          : inner.units == Units::mma  ? add_mma
                                                       : add_tiled;
  const Refusal refusal = gemm(steps, inner, variant);
  steps.stated = stated;
  if (refusal.empty()) add_scatter(steps, result.remap, {written, result.copy.type}, false);
  return refusal;
}

}  // namespace sailfin::impl::gpu
