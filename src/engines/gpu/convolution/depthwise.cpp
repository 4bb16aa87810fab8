// Launches for kernels/convolution/depthwise.cu.
#include <algorithm>
#include <limits>

#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/convolution/remap.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t most_taps = 49;
constexpr int64_t most_stride = 2;

/// What one thread holds. Its weights and sums must fit its registers.
struct Shape {
  int64_t lanes;
  int64_t columns;
  int64_t ahead;
};

Shape shape_for(const ConvTask& task, const WindowAxis& across) {
  if (task.spatial_rank == 1) return {2, 1, 8};
  if (across.stride > 1) return {2, 2, task.taps() <= 9 ? 4 : 1};
  return {
      2, 4,
      task.taps() <= 25 || (size_of(task.type()) == 2 && !task.is(ConvDirection::wgrad)) ? 2 : 1};
}

int64_t resident_threads_for(const GpuInfo& gpu, const ConvTask& task, const Shape& shape,
                             const WindowAxis& down, const WindowAxis& across) {
  const int64_t loaded = (shape.columns * across.stride + across.window) * shape.lanes;
  const int64_t registers =
      56 + (task.taps() + ceil_div(down.window, down.stride) * shape.columns) * shape.lanes +
      loaded * (4 + shape.ahead * down.stride * size_of(task.type())) / 4;
  const int64_t blocks = std::clamp<int64_t>(65536 / sf::depthwise_threads / registers, 2, 8);
  return gpu.multiprocessors * blocks * sf::depthwise_threads;
}

sf::DepthwiseImage image_of(const Operand& tensor, bool one_axis) {
  const auto narrowed = [](int64_t value) { return static_cast<int>(value); };
  const std::size_t down = one_axis ? 4 : 3;
  const std::size_t across = one_axis ? 3 : 4;
  return {tensor.strides[0], narrowed(tensor.strides[down]), narrowed(tensor.strides[across]),
          narrowed(tensor.extents[down]), narrowed(tensor.extents[across])};
}

/// Dgrad with a stride of 1 is fprop from dy, with the weights reversed.
void turn_into_fprop(ConvTask& task) {
  std::swap(task.wide, task.narrow);
  task.direction = ConvDirection::fprop;
  task.flipped = !task.flipped;
  for (WindowAxis& axis : task.axes) {
    std::swap(axis.input, axis.output);
    axis.pad_before = axis.window - 1 - axis.pad_before;
  }
}

Refusal check(const ConvTask& task) {
  if (task.group_channels != 1 || task.group_filters != 1 || task.groups < 8) {
    return "it is not depthwise over eight channels or more";
  }
  if (task.type() == DType::f64 || task.spatial_rank > 2) return "it has no f64 or 3-D form";
  if (task.taps() > most_taps || std::ranges::any_of(task.axes, [](const WindowAxis& axis) {
        return axis.stride > most_stride || (axis.dilation > 1 && axis.window > 1);
      })) {
    return "the window is dilated, or it or its stride is too large";
  }
  if (task.spatial_rank == 2 && std::max(task.axes[1].window, task.axes[2].window) > 7) {
    return "the window is more than 7 across";
  }
  if (task.accumulate && task.is(ConvDirection::dgrad)) return "it does not add to dx";
  if (task.groups % 2 != 0) return "the channels are odd in number";
  return task.small && task.batch() > 0 ? "" : "the tensors are empty, or need 64-bit offsets";
}

/// Strips are cut shorter while that fills the device better than it repeats rows.
void cut_strips(sf::DepthwiseArguments& a, int64_t batch, int64_t steps, int64_t repeated,
                int64_t most_workers) {
  constexpr int64_t start_cost = 3;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t pieces = 1; pieces <= steps; pieces += 1 + pieces / 8) {
    const int64_t rows = ceil_div(steps, pieces);
    const int64_t strips = batch * a.column_strips.value * ceil_div(steps, rows);
    const int64_t turns = ceil_div(strips, most_workers);
    const int64_t cost = turns * (rows + repeated + start_cost);
    if (cost >= least) continue;
    least = cost;
    a.row_strips = divider(ceil_div(steps, rows));
    a.strip_rows = static_cast<int>(rows);
    a.strips = static_cast<int>(strips);
    a.workers = static_cast<int>(ceil_div(strips, turns));
  }
}

}  // namespace

Refusal add_depthwise(Steps& steps, ConvTask task, std::string_view /*variant*/) {
  if (const Refusal refusal = check(task); !refusal.empty()) return refusal;
  const bool one_axis = task.spatial_rank == 1;
  const WindowAxis& down = task.axes[one_axis ? 2 : 1];
  const WindowAxis& across = task.axes[one_axis ? 1 : 2];
  if (task.is(ConvDirection::dgrad) && down.stride == 1 && across.stride == 1)
    turn_into_fprop(task);
  const bool is_dgrad = task.is(ConvDirection::dgrad);
  const bool is_wgrad = task.is(ConvDirection::wgrad);

  const Shape shape = shape_for(task, across);
  const Operand result = task.result();
  for (Operand* tensor : {&task.wide, &task.narrow}) {
    if (tensor->channel_lanes() >= shape.lanes) continue;
    const bool written = !is_wgrad && tensor == &task.result();
    *tensor = written ? allocate_interleaved(steps, *tensor) : add_interleaving(steps, *tensor);
  }

  const Operand weights = task.unflipped_weights();
  const sf::DepthwiseImage window = image_of(weights, one_axis);
  sf::DepthwiseArguments a{};
  a.wide_image = image_of(task.wide, one_axis);
  a.narrow_image = image_of(task.narrow, one_axis);
  a.weight_steps[0] = static_cast<int>(window.image_step);
  a.weight_steps[1] = window.row_step;
  a.weight_steps[2] = window.column_step;
  a.bias_step = task.bias ? static_cast<int>(task.bias->strides[1]) : 0;
  a.pad_top = static_cast<int>(down.pad_before);
  a.pad_left = static_cast<int>(across.pad_before);
  a.packs = divider(task.groups / shape.lanes);
  const auto steps_along = [&](const WindowAxis& axis) {
    return is_dgrad ? ceil_div(axis.input + axis.pad_before, axis.stride) : axis.output;
  };
  a.column_strips = divider(ceil_div(steps_along(across), shape.columns));
  cut_strips(a, task.batch(), steps_along(down), (down.window - 1) / down.stride,
             std::max<int64_t>(
                 resident_threads_for(steps.gpu, task, shape, down, across) / a.packs.value, 1));

  const Partials partials{
      is_wgrad ? steps.allocate(a.workers * weights.elements() * size_of(DType::f32)) : Address{},
      DType::f32, a.workers};
  steps.recipe.variant = text("{}x{}", shape.lanes, shape.columns);
  steps.add("convolution/depthwise.cu",
            text("sf::depthwise_{}<sf::DepthwiseShape<{}, {}, {}, {}, {}, {}, {}, {}>{}>",
                 is_wgrad   ? "wgrad"
                 : is_dgrad ? "dgrad"
                            : "fprop",
                 kernel_type(task.type()), shape.lanes, down.window, across.window, down.stride,
                 across.stride, shape.columns, shape.ahead, is_wgrad ? "" : ", sf::NoChain"),
            launch_shape(ceil_div(a.workers * a.packs.value, sf::depthwise_threads),
                         sf::depthwise_threads),
            a,
            {task.wide.address, is_wgrad ? partials.address : weights.address, task.narrow.address,
             task.bias ? task.bias->address : Address{}});
  if (is_wgrad) {
    add_scatter(steps, Remap{weights}.then_axis(0, task.groups).then_plane(), partials,
                task.accumulate);
  } else if (result.address.port != task.result().address.port) {
    add_deinterleaving(steps, task.result(), result);
  }
  return {};
}

}  // namespace sailfin::impl::gpu
