// Brings a task's tensors into the forms that the Hopper kernels read.
#include "engines/gpu/convolution/hopper.hpp"

#include <algorithm>
#include <numeric>

namespace sailfin::impl::gpu {
namespace {

/// How many narrow groups to treat as one, with block-diagonal weights.
int64_t groups_to_merge(const ConvTask& task) {
  if (task.groups == 1) return 1;
  const int64_t least =
      copy_granule / std::gcd(copy_granule, std::gcd(task.group_channels, task.group_filters));
  const int64_t filling = sf::line_elements / std::max(task.group_channels, task.group_filters);
  return std::min(std::max(filling / least * least, least), round_up(task.groups, least));
}

/// Describes the weights as the kernels want them, and makes the task's groups match.
Remap merge_groups(ConvTask& task) {
  const int64_t merged = groups_to_merge(task);
  const int64_t channels = task.group_channels;
  const int64_t filters = task.group_filters;
  task.groups = ceil_div(task.groups, merged);
  task.group_channels *= merged;
  task.group_filters *= merged;
  task.diagonal =
      channels == filters && 16 % channels == 0 && task.group_channels == sf::line_elements;
  // Short lines and diagonals need the sum to run along the weights' lines.
  task.weights_transposed = task.is(ConvDirection::dgrad) &&
                            (task.diagonal || task.group_filters <= sf::line_elements / 2);

  Remap remap{task.unflipped_weights()};
  if (task.weights_transposed) {
    remap.then_axis(0, merged == 1 ? round_up(filters, copy_granule) : filters)
        .then(merged, {filters, -channels});
    return remap.then_plane()
        .then_axis(1, task.group_channels)
        .then(task.groups, {task.group_filters});
  }
  remap.then_axis(1, round_up(task.group_channels, copy_granule)).then_plane();
  if (merged == 1) return remap.then_axis(0, task.groups * filters);
  return remap.then_axis(0, filters)
      .then(merged, {filters, -channels})
      .then(task.groups, {task.group_filters});
}

}  // namespace

Refusal refuse_hopper(const GpuInfo& gpu, const ConvTask& task) {
  if (gpu.architecture != "sm_90a") return "it needs a Hopper GPU";
  if (size_of(task.type()) != 2) return "it takes only f16 and bf16";
  if (task.batch() == 0) return "the batch is empty";
  const int64_t largest =
      std::max({task.wide.reach(), task.narrow.reach(), copy_granule * task.wide.elements(),
                copy_granule * task.narrow.elements()});
  if (largest / copy_granule >= UINT32_MAX || task.weights.elements() >= 1 << 28) {
    return "its places have 32 bits";
  }
  return {};
}

bool is_copyable(const Operand& tensor) {
  for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis) {
    if (tensor.extents[axis] > 1 && tensor.strides[axis] <= 0) return false;
  }
  return tensor.channel_lanes() >= copy_granule;
}

Operand copyable(Steps& steps, const Operand& tensor) {
  return is_copyable(tensor) ? tensor : add_interleaving(steps, tensor);
}

void use_packed_weights(ConvTask& task, Address packed) {
  int64_t lines = task.group_filters;
  int64_t along = task.group_channels;
  if (task.weights_transposed) std::swap(lines, along);
  const Five extents{task.groups * lines, along, task.axes[0].window, task.axes[1].window,
                     task.axes[2].window};
  task.weights = Operand::interleaved(task.type(), extents, round_up(along, copy_granule));
  task.weights.address = packed;
  task.flipped = false;
}

Refusal add_hopper(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = refuse_hopper(steps.gpu, task); !refusal.empty()) return refusal;
  const int64_t channels = task.group_channels;
  const Remap weights = merge_groups(task);
  if (task.is(ConvDirection::wgrad)) {
    task.wide = copyable(steps, task.wide);
    task.narrow = copyable(steps, task.narrow);
    Partials partials{};
    const Refusal refusal = add_weight_product(steps, task, variant, partials);
    if (refusal.empty()) add_scatter(steps, weights, partials, task.accumulate);
    return refusal;
  }
  if (task.weights_transposed || task.group_channels != channels || !is_copyable(task.weights) ||
      !task.weights.flat_step()) {
    use_packed_weights(task, add_gather(steps, weights));
  }
  task.source() = copyable(steps, task.source());
  return add_pixel_product(steps, task, variant);
}

}  // namespace sailfin::impl::gpu
