// Launches for kernels/convolution/depthwise.cu.
#include <algorithm>
#include <cstddef>

#include "engines/gpu/convolution/depthwise_strips.hpp"
#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/convolution/formula.hpp"

namespace sailfin::impl::gpu {
namespace {

/// A thread has registers for so many weights of two channels, and along two axes for 9x9 of one.
constexpr int64_t most_paired_taps = 49;
constexpr int64_t most_window = 9;
constexpr int64_t most_stride = 2;

using Shape = DepthwiseShape;

Shape interleaved_shape(const ConvTask& task) {
  if (task.spatial_rank == 1) return {Shape::pixels, 2, 1, 8};
  const bool is_strided = task.axes[2].stride > 1;
  const bool is_wgrad = task.is(ConvDirection::wgrad);
  if (task.taps() > most_paired_taps) return {Shape::pixels, 1, is_strided ? 4 : 7, 1};
  if (!is_strided) {
    const bool has_room = task.taps() <= 25 || (size_of(task.type()) == 2 && !is_wgrad);
    return {Shape::pixels, 2, 4, has_room ? 2 : 1};
  }
  if (task.taps() <= 9) return {Shape::pixels, 2, 2, 4};
  // Wgrad has few blocks, and so wants more products for each load.
  if (!is_wgrad || size_of(task.type()) > 2) return {Shape::pixels, 2, 2, 1};
  return task.taps() <= 25 ? Shape{Shape::pixels, 2, 4, 1} : Shape{Shape::pixels, 1, 7, 1};
}

int64_t planar_columns(const ConvTask& task) { return task.axes[2].stride > 1 ? 4 : 8; }

std::optional<Shape> planar_shape(const ConvTask& task) {
  const WindowAxis& across = task.axes[2];
  int64_t multiples = 4;
  for (const Operand& tensor : {task.x, task.y}) {
    if (tensor.strides[4] != 1) return std::nullopt;
    multiples |= tensor.granule({4}) | tensor.extents[4];
  }
  const int64_t run = multiples & -multiples;
  if (across.pad_before < 0 || across.pad_before >= across.window) return std::nullopt;
  const bool is_light = size_of(task.type()) == 2 && run > 1;
  const int64_t ahead = task.taps() <= 9                             ? (is_light ? 4 : 2)
                        : is_light && !task.is(ConvDirection::wgrad) ? 2
                                                                     : 1;
  return Shape{Shape::planes, 1, planar_columns(task), ahead, run};
}

/// The kernels for narrow groups pay for each tap, and multiply zeros in a strided dgrad.
bool suits_groups(const ConvTask& task) {
  const bool spreads = task.is(ConvDirection::dgrad) && task.axes[2].stride > 1;
  return task.type() != DType::f32 && task.taps() <= 9 && !spreads;
}

/// Short or unaligned ones. The kernels for narrow groups read whole planes, whatever their rows.
bool has_awkward_rows(const ConvTask& task, const Shape& shape) {
  if (task.type() == DType::f32) return false;
  if (shape.form == Shape::staged) return suits_groups(task);
  if (!shape.is_planar()) return shape.must_copy(task.x) || shape.must_copy(task.y);
  const int64_t width = task.axes[2].input;
  if (task.taps() <= 9) return shape.run < 4 || width < 56;
  return width * shape.run < 56 || (shape.run == 1 && !task.is(ConvDirection::wgrad));
}

/// The shapes that can run the task, the fastest first.
InlineVector<Shape, 3> shapes_for(const GpuInfo& gpu, const ConvTask& task) {
  const Shape interleaved = interleaved_shape(task);
  const bool fits_pixels = task.groups % interleaved.lanes == 0;
  if (task.taps() > most_paired_taps ||
      (fits_pixels && !interleaved.must_copy(task.x) && !interleaved.must_copy(task.y)))
    return {interleaved};
  InlineVector<Shape, 3> shapes;
  const std::optional<Shape> planar = planar_shape(task);
  const bool can_stage = can_stage_planes(gpu, task);
  // Threads of a warp read different rows, which is slow unless those are long or in whole fours.
  const int64_t least_run =
      can_stage && (task.type() == DType::f32 || (!suits_groups(task) && task.axes[2].input < 28))
          ? 4
          : 1;
  const bool has_good_rows =
      planar && planar->run >= least_run && task.axes[2].input * planar->run >= 28;
  if (has_good_rows) shapes.push_back(*planar);
  if (can_stage) shapes.push_back({Shape::staged, 1, planar_columns(task), 1});
  if (fits_pixels) shapes.push_back(interleaved);
  if (planar && !has_good_rows) shapes.push_back(*planar);
  return shapes;
}

/// Dgrad with a stride of 1 is fprop from dy, with the weights reversed.
void turn_into_fprop(ConvTask& task) {
  std::swap(task.x, task.y);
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
  if ((task.spatial_rank == 1 && task.taps() > most_paired_taps) ||
      std::ranges::any_of(task.axes, [](const WindowAxis& axis) {
        return axis.stride > most_stride || (axis.dilation > 1 && axis.window > 1);
      })) {
    return "the window is dilated, or it or its stride is too large";
  }
  if (task.spatial_rank == 2 && std::max(task.axes[1].window, task.axes[2].window) > most_window) {
    return "the window is more than 9 across";
  }
  if (task.accumulate && task.is(ConvDirection::dgrad)) return "it does not add to dx";
  return task.small ? "" : "the tensors need 64-bit offsets";
}

void add_launches(Steps& steps, ConvTask task, const Shape& shape) {
  const bool is_wgrad = task.is(ConvDirection::wgrad);
  const Operand result = task.result();
  for (Operand* tensor : {&task.x, &task.y}) {
    if (!shape.must_copy(*tensor)) continue;
    const bool written = !is_wgrad && tensor == &task.result();
    *tensor = written ? allocate_interleaved(steps, *tensor) : add_interleaving(steps, *tensor);
  }

  const DepthwiseWalk walk{task, shape};
  auto [a, launch, teams] = cut_strips(steps.gpu, task, shape, walk);
  // Larger windows leave no registers for a chain.
  const auto epilogue = shape.is_planar() || task.taps() > 25
                            ? std::nullopt
                            : Epilogue::of(steps, task.result(), shape.lanes);
  if (epilogue) a.epilogue = epilogue->arguments();
  const Operand weights = task.unflipped_weights();
  a.stores_dw = is_wgrad && !shape.is_planar() && teams == 1;
  a.has_wide_dw = weights.type == DType::f32;
  a.meets_fillers = task.meets_fillers;
  const bool leaves_partials = is_wgrad && !a.stores_dw;
  const Partials partials{leaves_partials
                              ? steps.allocate(teams * weights.elements() * size_of(DType::f32))
                              : Address{},
                          DType::f32, teams, task.meets_fillers};
  steps.recipe.variant = shape.name();
  steps.cycles +=
      std::max(1.3 * steps.memory_cycles(task), steps.issue_cycles(2 * task.products()));
  steps.add("convolution/depthwise.cu",
            text("sf::depthwise_{}<sf::DepthwiseShape<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
                 "sf::DepthwiseForm::{}>{}>",
                 is_wgrad                        ? "wgrad"
                 : task.is(ConvDirection::dgrad) ? "dgrad"
                                                 : "fprop",
                 kernel_type(task.type()), shape.lanes, walk.down.window, walk.across.window,
                 walk.down.stride, walk.across.stride, shape.columns, shape.ahead, shape.run,
                 shape.reads_runs() ? a.pad_left : 0, shape.form_name(),
                 is_wgrad ? "" : ", " + Epilogue::type_of(epilogue)),
            launch, a,
            {task.x.address, leaves_partials ? partials.address : weights.address, task.y.address,
             task.bias ? task.bias->address : Address{}});
  if (epilogue) epilogue->bind(steps, offsetof(sf::DepthwiseArguments, epilogue));
  if (a.stores_dw) {
    bind_formula(steps, offsetof(sf::DepthwiseArguments, formula));
  } else if (is_wgrad) {
    add_scatter(steps, Remap{weights}.then_axis(0, task.groups).then_plane(), partials,
                task.accumulate);
  } else if (result.address != task.result().address) {
    add_deinterleaving(steps, task.result(), result);
  }
}

/// Adds the kernels of a family for groups, if one runs the task faster than the best shape.
bool add_as_groups(Steps& steps, const ConvTask& task, const Shape& best,
                   std::string_view variant) {
  if (steps.after) return false;
  if ((!variant.empty() || has_awkward_rows(task, best)) &&
      add_groups(steps, task, variant).empty())
    return true;
  const bool would_copy_planes = task.has_planes() && !best.is_planar();
  return would_copy_planes && task.taps() <= 9 && add_planes(steps, task, variant).empty();
}

}  // namespace

Refusal add_depthwise(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check(task); !refusal.empty()) return refusal;
  const ConvTask stated = task;
  if (task.is(ConvDirection::dgrad) && task.axes[1].stride == 1 && task.axes[2].stride == 1)
    turn_into_fprop(task);
  const auto shapes = shapes_for(steps.gpu, task);
  if (shapes.empty()) return "the channels are odd in number";
  std::optional<Shape> chosen;
  for (const Shape& shape : shapes) {
    if (steps.considers(shape.name(), variant) && !chosen) chosen = shape;
  }
  if (add_as_groups(steps, stated, shapes[0], variant)) return {};
  if (!chosen) return "it has no such variant for these tensors";
  add_launches(steps, task, *chosen);
  return {};
}

}  // namespace sailfin::impl::gpu
