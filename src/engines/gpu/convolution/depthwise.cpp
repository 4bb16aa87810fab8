// Launches for kernels/convolution/depthwise.cu.
#include <algorithm>
#include <cstddef>
#include <limits>

#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/families.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t most_taps = 49;
constexpr int64_t most_stride = 2;

/// What one thread holds. Its weights and sums must fit its registers.
struct Shape {
  int64_t lanes;
  int64_t columns;
  int64_t ahead;
  int64_t run = 1;

  [[nodiscard]] bool is_planar() const { return lanes == 1; }
  [[nodiscard]] std::string name() const { return is_planar() ? text("planes{}", run) : "pixels"; }
  [[nodiscard]] bool must_copy(const Operand& tensor) const {
    return !is_planar() && tensor.channel_lanes() < lanes;
  }
};

Shape interleaved_shape(const ConvTask& task) {
  if (task.spatial_rank == 1) return {2, 1, 8};
  if (task.axes[2].stride > 1) return {2, 2, task.taps() <= 9 ? 4 : 1};
  return {
      2, 4,
      task.taps() <= 25 || (size_of(task.type()) == 2 && !task.is(ConvDirection::wgrad)) ? 2 : 1};
}

/// Threads of a warp read different short rows, so those are better read another way.
std::optional<Shape> planar_shape(const ConvTask& task) {
  const WindowAxis& across = task.axes[2];
  int64_t multiples = 4;
  for (const Operand& tensor : {task.wide, task.narrow}) {
    if (tensor.strides[4] != 1) return std::nullopt;
    multiples |= tensor.granule({4}) | tensor.extents[4];
  }
  const int64_t run = multiples & -multiples;
  if (across.input * run < 28 || across.pad_before < 0 || across.pad_before >= across.window)
    return std::nullopt;
  const bool is_light = size_of(task.type()) == 2 && run > 1;
  const int64_t ahead = task.taps() <= 9                             ? (is_light ? 4 : 2)
                        : is_light && !task.is(ConvDirection::wgrad) ? 2
                                                                     : 1;
  return Shape{1, across.stride > 1 ? 4 : 8, ahead, run};
}

/// Short or unaligned ones. The kernels for narrow groups read whole planes, whatever their rows,
/// but pay more for each tap.
bool has_awkward_rows(const ConvTask& task, const Shape& shape) {
  if (!shape.is_planar()) return shape.must_copy(task.wide) || shape.must_copy(task.narrow);
  const int64_t width = task.axes[2].input;
  if (task.taps() <= 9) return shape.run < 4 || width < 56;
  return width * shape.run < 56 || (shape.run == 1 && !task.is(ConvDirection::wgrad));
}

/// The two axes that the kernels walk.
struct Walk {
  Walk(const ConvTask& task, const Shape& shape)
      : down{task.axes[1]}, across{task.axes[2]}, images{task.batch()} {
    if (task.spatial_rank > 1) return;
    if (shape.is_planar()) {
      down = {.input = images, .output = images};
      down_axis = 0;
      images = 1;
    } else {
      std::swap(down, across);
      std::swap(down_axis, across_axis);
    }
  }

  [[nodiscard]] sf::DepthwiseImage image_of(const Operand& tensor) const {
    return {tensor.strides[0],
            narrowed(tensor.strides[1]),
            narrowed(tensor.strides[down_axis]),
            narrowed(tensor.strides[across_axis]),
            narrowed(tensor.extents[down_axis]),
            narrowed(tensor.extents[across_axis])};
  }

  WindowAxis down;
  WindowAxis across;
  int64_t images;
  std::size_t down_axis = 3;
  std::size_t across_axis = 4;
};

int64_t resident_threads_for(const GpuInfo& gpu, const ConvTask& task, const Shape& shape,
                             const WindowAxis& down, const WindowAxis& across) {
  const int64_t loaded = (shape.columns * across.stride + across.window) * shape.lanes;
  const int64_t registers =
      56 + (task.taps() + ceil_div(down.window, down.stride) * shape.columns) * shape.lanes +
      loaded * (4 + shape.ahead * down.stride * size_of(task.type())) / 4;
  const int64_t blocks = std::clamp<int64_t>(65536 / sf::depthwise_threads / registers, 2, 8);
  return gpu.multiprocessors * blocks * sf::depthwise_threads;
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
  return task.small ? "" : "the tensors need 64-bit offsets";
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
    a.workers.value = ceil_div(strips, turns);
  }
}

sf::DepthwiseArguments arguments_for(const GpuInfo& gpu, const ConvTask& task, const Shape& shape,
                                     const Walk& walk) {
  const sf::DepthwiseImage window = walk.image_of(task.unflipped_weights());
  sf::DepthwiseArguments a{};
  a.wide_image = walk.image_of(task.wide);
  a.narrow_image = walk.image_of(task.narrow);
  a.weight_steps[0] = static_cast<int>(window.image_step);
  a.weight_steps[1] = window.row_step;
  a.weight_steps[2] = window.column_step;
  a.bias_step = task.bias ? static_cast<int>(task.bias->strides[1]) : 0;
  a.pad_top = static_cast<int>(walk.down.pad_before);
  a.pad_left = static_cast<int>(walk.across.pad_before);
  a.packs = divider(task.groups / shape.lanes);
  const auto steps_along = [&](const WindowAxis& axis, bool padded) {
    if (!task.is(ConvDirection::dgrad)) return axis.output;
    return ceil_div(axis.input + (padded ? axis.pad_before : 0), axis.stride);
  };
  a.column_strips = divider(ceil_div(steps_along(walk.across, !shape.is_planar()), shape.columns));

  const int64_t workers = std::max<int64_t>(
      resident_threads_for(gpu, task, shape, walk.down, walk.across) / a.packs.value, 1);
  if (shape.is_planar() && task.is(ConvDirection::wgrad))
    a.team_bits = std::min(bits_below(workers), 3);
  const int64_t team = int64_t{1} << a.team_bits;
  cut_strips(a, walk.images, steps_along(walk.down, true),
             (walk.down.window - 1) / walk.down.stride, workers / team * team);
  a.workers = divider(round_up(a.workers.value, team));
  return a;
}

}  // namespace

Refusal add_depthwise(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check(task); !refusal.empty()) return refusal;
  const ConvTask stated = task;
  if (task.is(ConvDirection::dgrad) && task.axes[1].stride == 1 && task.axes[2].stride == 1)
    turn_into_fprop(task);
  const bool is_wgrad = task.is(ConvDirection::wgrad);
  const Shape shape = planar_shape(task).value_or(interleaved_shape(task));
  if (task.groups % shape.lanes != 0) return "the channels are odd in number";

  if (has_awkward_rows(task, shape) && !steps.after) {
    steps.considers(shape.name(), variant);
    if (add_groups(steps, stated, variant).empty()) return {};
  }

  const Operand result = task.result();
  for (Operand* tensor : {&task.wide, &task.narrow}) {
    if (!shape.must_copy(*tensor)) continue;
    const bool written = !is_wgrad && tensor == &task.result();
    *tensor = written ? allocate_interleaved(steps, *tensor) : add_interleaving(steps, *tensor);
  }

  const Walk walk{task, shape};
  sf::DepthwiseArguments a = arguments_for(steps.gpu, task, shape, walk);
  // Larger windows leave no registers for a chain.
  const auto epilogue = shape.is_planar() || task.taps() > 25
                            ? std::nullopt
                            : Epilogue::of(steps, task.result(), shape.lanes);
  if (epilogue) a.epilogue = epilogue->arguments();
  const Operand weights = task.unflipped_weights();
  const int64_t teams = a.workers.value >> a.team_bits;
  const Partials partials{
      is_wgrad ? steps.allocate(teams * weights.elements() * size_of(DType::f32)) : Address{},
      DType::f32, teams};
  steps.recipe.variant = shape.name();
  steps.add(
      "convolution/depthwise.cu",
      text("sf::depthwise_{}<sf::DepthwiseShape<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}>{}>",
           is_wgrad                        ? "wgrad"
           : task.is(ConvDirection::dgrad) ? "dgrad"
                                           : "fprop",
           kernel_type(task.type()), shape.lanes, walk.down.window, walk.across.window,
           walk.down.stride, walk.across.stride, shape.columns, shape.ahead, shape.run,
           shape.is_planar() ? a.pad_left : 0, is_wgrad ? "" : ", " + Epilogue::type_of(epilogue)),
      launch_shape(ceil_div(a.workers.value * a.packs.value, sf::depthwise_threads),
                   sf::depthwise_threads),
      a,
      {task.wide.address, is_wgrad ? partials.address : weights.address, task.narrow.address,
       task.bias ? task.bias->address : Address{}});
  if (epilogue) epilogue->bind(steps, offsetof(sf::DepthwiseArguments, epilogue));
  if (is_wgrad) {
    add_scatter(steps, Remap{weights}.then_axis(0, task.groups).then_plane(), partials,
                task.accumulate);
  } else if (result.address != task.result().address) {
    add_deinterleaving(steps, task.result(), result);
  }
  return {};
}

}  // namespace sailfin::impl::gpu
