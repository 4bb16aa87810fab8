// Brings a task's tensors into the forms that the GEMMs read.
#include "engines/gpu/convolution/gemm.hpp"

#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/hopper/tiles.hpp"

namespace sailfin::impl::gpu {
namespace {

/// How many narrow groups to treat as one, with block-diagonal weights.
int64_t groups_to_merge(const ConvTask& task) {
  if (task.groups == 1) return 1;
  const int64_t granule = granule_of(task.type());
  const int64_t least =
      granule / std::gcd(granule, std::gcd(task.group_channels, task.group_filters));
  const int64_t width = task.units == Units::hopper ? sf::line_bytes / size_of(task.type())
                        : task.units == Units::mma  ? 32
                                                    : 16;
  // Hopper has short lines for these, and then reads and writes the weights where they lie.
  if (task.units == Units::hopper && task.group_channels == width / 2 &&
      task.group_filters == width / 2)
    return 1;
  const int64_t filling = width / std::max(task.group_channels, task.group_filters);
  return std::min(std::max(filling / least * least, least), round_up(task.groups, least));
}

/// Describes the weights as the kernels want them, and makes the task's groups match.
Remap merge_groups(ConvTask& task) {
  const int64_t merged = groups_to_merge(task);
  const int64_t channels = task.group_channels;
  const int64_t filters = task.group_filters;
  task.meets_fillers |= merged > 1;
  task.groups = ceil_div(task.groups, merged);
  task.group_channels *= merged;
  task.group_filters *= merged;
  const bool hopper_halves = task.units == Units::hopper && size_of(task.type()) == 2;
  task.diagonal = hopper_halves && channels == filters && 16 % channels == 0 &&
                  task.group_channels == sf::line_halves;
  // Only 16-bit weights can be summed across their lines.
  task.weights_transposed = task.is(ConvDirection::dgrad) && (!hopper_halves || task.diagonal);

  Remap remap{task.unflipped_weights()};
  if (task.weights_transposed) {
    remap.then_axis(0, merged == 1 ? round_up(filters, granule_of(task.type())) : filters)
        .then(merged, {filters, -channels});
    return remap.then_plane()
        .then_axis(1, task.group_channels)
        .then(task.groups, {task.group_filters});
  }
  remap.then_axis(1, round_up(task.group_channels, granule_of(task.type()))).then_plane();
  if (merged == 1) return remap.then_axis(0, task.groups * filters);
  return remap.then_axis(0, filters)
      .then(merged, {filters, -channels})
      .then(task.groups, {task.group_filters});
}

/// Only Hopper's TMA stops within a granule.
bool is_readable(const ConvTask& task, const Operand& tensor) {
  return has_granules(tensor) &&
         (task.units == Units::hopper || tensor.extents[1] % granule_of(tensor.type) == 0);
}

bool is_packed(const Operand& tensor) {
  const Five packed = Operand::interleaved(tensor.type, tensor.extents, tensor.extents[1]).strides;
  for (std::size_t axis = 0; axis < packed.size(); ++axis) {
    if (tensor.extents[axis] > 1 && tensor.strides[axis] != packed[axis]) return false;
  }
  return true;
}

/// A pointwise layer whose planes TMA can read becomes a 1-D one that does.
void read_planes_if_possible(ConvTask& task) {
  const int64_t plane = task.x.plane();
  const auto has_planes = [](const Operand& tensor) {
    return tensor.flat_step() == 1 && tensor.granule({2, 3, 4}) == granule_of(tensor.type) &&
           std::ranges::min(tensor.strides) >= 0;
  };
  task.planar = task.units == Units::hopper && size_of(task.type()) == 2 && is_pointwise(task) &&
                2 * plane > round_up(plane, sf::slab_lines) &&
                (task.is(ConvDirection::dgrad) || has_planes(task.x)) &&
                (task.is(ConvDirection::fprop) || has_planes(task.y)) && task.x.flat_step() &&
                task.y.flat_step();
  if (!task.planar) return;
  for (Operand* tensor : {&task.x, &task.y}) {
    tensor->strides = {tensor->strides[0], tensor->strides[1], 0, 0,
                       tensor->flat_step().value_or(0)};
    tensor->extents = {tensor->extents[0], tensor->extents[1], 1, 1, plane};
  }
  task.axes = {WindowAxis{}, WindowAxis{}, WindowAxis{.input = plane, .output = plane}};
  task.spatial_rank = 1;
}

Refusal refuse_units(const GpuInfo& gpu, const ConvTask& task) {
  if (task.units == Units::scalar) return {};
  if (task.units == Units::hopper && gpu.architecture != "sm_90a") return "it needs a Hopper GPU";
  if (gpu.is_amd() || gpu.architecture == "sm_75") return "it needs sm_80 or later";
  if (task.type() == DType::f64) return "it has no f64 form";
  if (task.type() != DType::f32) return {};
  if (!task.allows_tf32) return "TF32 is not allowed";
  return task.units == Units::hopper && task.is(ConvDirection::wgrad) ? "its wgrad has no TF32 form"
                                                                      : "";
}

Refusal refuse_gemm(const GpuInfo& gpu, const ConvTask& task) {
  if (const Refusal refusal = refuse_units(gpu, task); !refusal.empty()) return refusal;
  for (const WindowAxis& axis : task.axes) {
    if (task.is(ConvDirection::dgrad) && axis.stride > sf::most_phases)
      return "the stride is more than 16";
    if (std::max({axis.input, axis.span(), axis.pad_before, axis.stride}) > 1 << 28 ||
        axis.output > (1 << 28) / axis.stride) {
      return "its positions have 32 bits";
    }
  }
  const int64_t granule = granule_of(task.type());
  for (const Operand& tensor : {task.x, task.y}) {
    const int64_t pixels = task.batch() * tensor.plane();
    if (pixels >= 1 << 30 || std::max(tensor.reach() / granule,
                                      pixels * ceil_div(tensor.extents[1], granule)) >= INT32_MAX) {
      return "its places have 32 bits";
    }
  }
  return std::max(task.weights.reach(), task.weights.elements()) >= 1 << 28
             ? "its weights' places have 32 bits"
             : "";
}

Refusal add_gemm(Steps& steps, ConvTask& task, Units units, std::string_view variant) {
  task.units = units;
  if (const Refusal refusal = refuse_gemm(steps.gpu, task); !refusal.empty()) return refusal;
  if (steps.cannot_win(steps.product_cycles(task.products(), task.type(), units))) return too_slow;
  const int64_t channels = task.group_channels;
  const Remap weights = merge_groups(task);
  read_planes_if_possible(task);
  if (task.is(ConvDirection::wgrad)) {
    task.x = readable(steps, task, task.x);
    task.y = readable(steps, task, task.y);
    task.weights_are_packed = task.group_channels == channels && !task.accumulate &&
                              !task.flipped && is_packed(task.weights) &&
                              channels % granule_of(task.type()) == 0 &&
                              task.weights.alignment >= default_alignment;
    Partials partials{};
    const Refusal refusal = add_wgrad_gemm(steps, task, variant, partials);
    if (refusal.empty() && partials.address != task.weights.address)
      add_scatter(steps, weights, partials, task.accumulate);
    return refusal;
  }
  const bool is_one_group = task.groups == 1 && task.group_channels == channels;
  if (const auto swapped = task.weights_transposed && is_one_group
                               ? add_filters_innermost(steps, task.weights)
                               : std::nullopt) {
    task.weights = *swapped;
  } else if (task.weights_transposed || task.group_channels != channels ||
             !is_readable(task, task.weights) || !task.weights.flat_step()) {
    use_packed_weights(task, add_gather(steps, weights));
  }
  task.source() = readable(steps, task, task.source());
  return add_fprop_dgrad_gemm(steps, task, variant);
}

}  // namespace

Refusal take_best_units(const GpuInfo& gpu, ConvTask& task) {
  Refusal refusal;
  for (const Units units : {Units::hopper, Units::mma, Units::scalar}) {
    task.units = units;
    refusal = refuse_gemm(gpu, task);
    if (refusal.empty()) break;
  }
  return refusal;
}

bool has_granules(const Operand& tensor) {
  for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis) {
    if (tensor.extents[axis] > 1 && tensor.strides[axis] <= 0) return false;
  }
  return tensor.channel_lanes() >= granule_of(tensor.type);
}

Operand readable(Steps& steps, const ConvTask& task, const Operand& tensor) {
  return task.planar || is_readable(task, tensor) ? tensor : add_interleaving(steps, tensor);
}

void use_packed_weights(ConvTask& task, Address packed) {
  int64_t lines = task.group_filters;
  int64_t along = task.group_channels;
  if (task.weights_transposed) std::swap(lines, along);
  const Five extents{task.groups * lines, along, task.axes[0].window, task.axes[1].window,
                     task.axes[2].window};
  task.weights =
      Operand::interleaved(task.type(), extents, round_up(along, granule_of(task.type())));
  task.weights.address = packed;
  task.flipped = false;
}

int64_t weight_sum_bytes(const ConvTask& task) {
  return task.groups * task.group_filters * task.taps() *
         round_up(task.group_channels, granule_of(task.type())) * size_of(sum_type(task.type()));
}

Refusal add_fprop_dgrad_gemm(Steps& steps, const ConvTask& task, std::string_view variant) {
  steps.rounds_to_tf32 = task.type() == DType::f32 && task.units != Units::scalar;
  return (task.units == Units::hopper ? add_hopper_fprop_dgrad : add_tiled_fprop_dgrad)(steps, task,
                                                                                        variant);
}

Refusal add_wgrad_gemm(Steps& steps, const ConvTask& task, std::string_view variant,
                       Partials& partials) {
  if (weight_sum_bytes(task) > INT32_MAX) return "its sums' places have 32 bits";
  steps.rounds_to_tf32 = task.type() == DType::f32 && task.units != Units::scalar;
  return (task.units == Units::hopper ? add_hopper_wgrad : add_tiled_wgrad)(steps, task, variant,
                                                                            partials);
}

Refusal add_hopper(Steps& steps, ConvTask task, std::string_view variant) {
  return add_gemm(steps, task, Units::hopper, variant);
}

Refusal add_mma(Steps& steps, ConvTask task, std::string_view variant) {
  return add_gemm(steps, task, Units::mma, variant);
}

Refusal add_tiled(Steps& steps, ConvTask task, std::string_view variant) {
  return add_gemm(steps, task, Units::scalar, variant);
}

}  // namespace sailfin::impl::gpu
