#include "engines/gpu/pooling/walkers.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace sailfin::impl::gpu {
namespace {

// Beyond these, unrolled code takes seconds to compile and no longer fits the registers.
constexpr int64_t longest_sliding_window = 32;
constexpr int64_t longest_sliding_stride = 8;
constexpr int64_t most_sliding_taps = 256;
constexpr int64_t most_unshared_taps = 49;
constexpr int64_t most_open_sums = 32;

// What a thread may keep in registers, leaving room for addresses.
constexpr int64_t forward_register_bytes = 512;
constexpr int64_t backward_register_bytes = 384;

/// The outer, middle and inner axes of a sliding walker.
struct SlideAxis {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t unroll = 1;

  [[nodiscard]] int64_t reach() const { return (unroll - 1) * stride + window; }
  [[nodiscard]] int64_t overlap() const { return ceil_div(window, stride); }
};
struct SlideAxes {
  SlideAxis outer, middle, inner;

  explicit SlideAxes(const WindowAxes& axes)
      : outer{axes[0].window, axes[0].stride},
        middle{axes.size() == 3 ? SlideAxis{axes[1].window, axes[1].stride} : SlideAxis{}},
        inner{axes.back().window, axes.back().stride} {}

  [[nodiscard]] const SlideAxis& of(std::size_t axis, std::size_t rank) const {
    return axis == 0 ? outer : axis == rank - 1 ? inner : middle;
  }
  [[nodiscard]] int64_t open_sums() const {
    return std::max(outer.window, outer.stride) * middle.stride * inner.stride * inner.unroll;
  }
  [[nodiscard]] std::string types() const {
    return text("sf::Axis<{}, {}, {}>, sf::Axis<{}, {}, 1>, sf::Axis<{}, {}, {}>", outer.window,
                outer.stride, outer.unroll, middle.window, middle.stride, inner.window,
                inner.stride, inner.unroll);
  }
};

std::string_view index_type(WalkerLimits limits) { return limits.wide_indices ? "sf::i64" : "int"; }

double product(const PoolTask& task, auto&& of_axis) {
  double result = 1;
  for (const WindowAxis& axis : task.axes) result *= static_cast<double>(of_axis(axis));
  return result;
}
double inputs(const PoolTask& task) { return product(task, std::mem_fn(&WindowAxis::input)); }
double outputs(const PoolTask& task) { return product(task, std::mem_fn(&WindowAxis::output)); }

/// The instructions that one lane spends on combining a tap, or on giving it its gradient.
double tap_work(const PoolTask& task) {
  if (task.mode == PoolMode::average) return 1;
  if (task.selects()) return task.is_backward ? 4 : 2.5;
  return task.p == 1 || task.p == 2 ? 6 : 20;
}

int64_t wide_bytes(DType type) { return std::max<int64_t>(size_of(type), 4); }

/// Register bytes that one lane of a sliding state takes.
int64_t sliding_state_bytes(const PoolTask& task) {
  if (!task.selects()) return task.state_bytes(0);
  const int64_t value = size_of(task.type) == 2 ? 2 : wide_bytes(task.type);
  return value + (task.slots[sf::side_slot] ? std::min<int64_t>(value, 4) : 0);
}

int64_t lanes_that_fit(int64_t lanes, int64_t bytes_per_lane, const PoolTask& task) {
  const int64_t budget = task.is_backward ? backward_register_bytes : forward_register_bytes;
  // Two 16-bit lanes cost no more than one.
  const int64_t fewest = std::min<int64_t>(lanes, size_of(task.type) == 2 ? 2 : 1);
  while (lanes > fewest && lanes * bytes_per_lane > budget) lanes /= 2;
  return lanes;
}

std::string_view why_not_sliding(const PoolTask& task) {
  if (task.rank() > 3) return "there are more than three spatial axes";
  if (task.searches()) return "there are no indices to read";
  for (const WindowAxis& axis : task.axes) {
    if (axis.adaptive) return "the windows are adaptive or global";
    if (axis.dilation > 1 && axis.window > 1) return "the window is dilated";
    if (axis.window > longest_sliding_window) return "the window is too large";
    if (axis.stride > longest_sliding_stride) return "the stride is too large";
    if (axis.has_empty_window()) return "a window holds only padding";
  }
  return task.window_taps() > most_sliding_taps ? "the window is too large" : "";
}

Walker slide_forward(const PoolTask& task, WalkerLimits limits, SlideAxes slide, bool is_flat) {
  if (task.window_taps() > most_unshared_taps && slide.outer.overlap() < 3) {
    return {.refusal = "the windows are large and share little"};
  }
  // Neighbouring windows share the work on the taps that they have in common.
  if (slide.inner.overlap() > 2) slide.inner.unroll = slide.inner.overlap() > 8 ? 4 : 2;
  const int64_t loads =
      std::min(slide.outer.window, slide.outer.stride) * slide.middle.window * slide.inner.reach();
  const bool has_few_loads = loads <= (slide.outer.overlap() > 2 ? 8 : 4);
  if (!is_flat && has_few_loads) slide.outer.unroll = 2;
  if (slide.outer.overlap() > 5) slide.outer.unroll = 4;

  Walker walker;
  walker.crowding = slide.outer.overlap() > 5 ? 4 : 1;
  const int64_t states = slide.outer.reach() * slide.inner.unroll + slide.inner.reach();
  walker.lanes = lanes_that_fit(limits.lanes, states * sliding_state_bytes(task), task);
  const int64_t held = walker.lanes * states * sliding_state_bytes(task);
  if (task.selects() && walker.crowding > 1 && held > forward_register_bytes * 3 / 4) {
    // One word of each tensor at a time needs the fewest registers besides.
    const bool is_lean = size_of(task.type) == 2 && walker.lanes == 2;
    walker.few_threads = is_lean && held <= forward_register_bytes ? 384 : 256;
  }
  walker.type =
      text("sf::SlideForward<{}, {}, {}, {}, {}, {}>", task.reducer("int"), task.side_type(),
           walker.lanes, index_type(limits), task.rank(), slide.types());
  for (std::size_t i = 0; i < task.rank(); ++i) {
    const SlideAxis& axis = slide.of(i, task.rank());
    walker.axes.push_back({.count = ceil_div(task.axes[i].output, axis.unroll),
                           .results_each = axis.unroll,
                           .sources_per = axis.unroll * axis.stride,
                           .halo = axis.window - axis.stride,
                           .first_source = -task.axes[i].pad_before});
  }
  // Tap numbers run on through a strip, and must fit 16 bits.
  const int64_t slice_taps = slide.middle.window * slide.inner.window;
  walker.step_cost =
      (5 * loads + 6 * slide.outer.overlap() + 8) * slide.outer.unroll * slide.inner.unroll;
  const double pairing = task.selects() && size_of(task.type) == 2 ? 0.6 : 1;
  // Unlike maxima, neighbouring sums share no work. Winners' numbers add half to a maximum's.
  const double share = !task.selects() ? 2 : task.slots[sf::side_slot] ? 0.8 : 0.55;
  const double taps = static_cast<double>(loads + slide.outer.overlap() + 2) * share;
  walker.lane_work = outputs(task) * taps * (tap_work(task) + 0.3) * pairing;
  walker.shared_work = outputs(task) * static_cast<double>(ceil_div(loads, slide.inner.unroll) + 8);
  walker.longest_strip =
      std::max<int64_t>((1 << 15) / (walker.axes[0].sources_per * slice_taps), 1);
  return walker;
}

Walker slide_backward(const PoolTask& task, WalkerLimits limits, SlideAxes slide, bool is_flat) {
  if (slide.open_sums() > most_open_sums) return {.refusal = "the windows are too large to hold"};
  if (slide.inner.stride == 1 && slide.inner.window > 1 && 2 * slide.open_sums() <= most_open_sums)
    slide.inner.unroll = 2;

  const int64_t loads = slide.middle.overlap() * (slide.inner.unroll + slide.inner.overlap() - 1);
  const bool has_few_loads = loads <= 4 && task.window_taps() <= 9 && !task.slots[sf::x_slot];
  if (!is_flat && has_few_loads) slide.outer.unroll = 2;
  // A tall window moves all its open sums at each turn of the loop.
  if (slide.outer.overlap() > 5 && size_of(task.type) == 4) slide.outer.unroll = 4;

  Walker walker;
  const int64_t sum_bytes = wide_bytes(task.type) * (task.slots[sf::x_slot] ? 2 : 1);
  const auto& side = task.slots[sf::side_slot];
  const int64_t load_bytes = size_of(task.type) + (side ? size_of(side->tensor.type) : 0);
  walker.lanes = lanes_that_fit(
      limits.lanes, slide.open_sums() * sum_bytes + loads * slide.outer.unroll * load_bytes, task);
  walker.type = text("sf::SlideBackward<{}, {}, {}, {}, {}>", task.gradient_rule("int"),
                     walker.lanes, index_type(limits), task.rank(), slide.types());
  for (std::size_t i = 0; i < task.rank(); ++i) {
    const SlideAxis& axis = slide.of(i, task.rank());
    const int64_t cells = ceil_div(task.axes[i].input + task.axes[i].pad_before, axis.stride);
    const int64_t each = i == 0 ? 1 : axis.unroll;
    walker.axes.push_back({.count = ceil_div(cells, each),
                           .results_each = each * axis.stride,
                           .first_result = -task.axes[i].pad_before,
                           .sources_per = each,
                           .halo = axis.overlap() - 1,
                           .first_source = 1 - axis.overlap()});
  }
  const int64_t results = slide.outer.stride * slide.middle.stride * slide.inner.stride;
  walker.step_cost = walker.lanes * slide.inner.unroll *
                     (2 * std::min<int64_t>(task.window_taps(), 50) + 8 * results);
  const int64_t additions = task.mode == PoolMode::average
                                ? 2 * loads + slide.outer.window * results
                                : task.window_taps();
  walker.lane_work =
      outputs(task) * static_cast<double>(additions) * tap_work(task) + 3 * inputs(task);
  walker.shared_work = outputs(task) * static_cast<double>(4 * loads) + 6 * inputs(task);
  walker.strip_multiple = slide.outer.unroll;
  walker.wanted_strip = slide.outer.unroll;
  walker.longest_strip = 1 << 12;
  return walker;
}

AxisSteps scan_steps(const WindowAxis& axis, bool is_backward) {
  if (axis.adaptive) {
    const auto [results, sources] =
        is_backward ? std::pair{axis.input, axis.output} : std::pair{axis.output, axis.input};
    return {.count = results, .sources_per = sources, .per_steps = results, .halo = 1};
  }
  if (!is_backward) {
    return {.count = axis.output,
            .sources_per = axis.stride,
            .halo = axis.span() - axis.stride,
            .first_source = -axis.pad_before};
  }
  const int64_t first = ceil_div(axis.pad_before - axis.span() + 1, axis.stride);
  return {.count = axis.input,
          .per_steps = axis.stride,
          .halo = ceil_div(axis.pad_before, axis.stride) + 1 - first,
          .first_source = first};
}

}  // namespace

Walker sliding_walker(PoolTask& task, WalkerLimits limits) {
  if (const auto refusal = why_not_sliding(task); !refusal.empty()) return {.refusal = refusal};
  // Threads spread along the axis that is contiguous, and walk down the one that is not.
  const bool is_flat = task.rank() == 1 && !task.has_channels_inside();
  if (task.rank() == 1) task.insert_unit_axis(is_flat ? 0 : 1);
  Walker walker = (task.is_backward ? slide_backward : slide_forward)(
      task, limits, SlideAxes{task.axes}, is_flat);
  if (!walker.refusal.empty()) return walker;
  walker.slides = true;
  // Short strips keep more loads in flight; long ones repeat less arithmetic.
  const double halo = walker.axes[0].halo_steps();
  const bool is_cheap = task.mode != PoolMode::lp && (task.window_taps() <= 9 || halo < 1);
  const auto to_hide_halo = static_cast<int64_t>(std::ceil((is_cheap ? 3 : 6) * halo));
  walker.wanted_strip = std::min(std::max(walker.wanted_strip, to_hide_halo), walker.longest_strip);
  return walker;
}

Walker scanning_walker(PoolTask& task, WalkerLimits limits) {
  Walker walker;
  const std::string_view index = index_type(limits);
  if (task.is_backward) {
    walker.lanes = limits.lanes;
    walker.type = text("sf::ScanBackward<{}, {}, {}, {}, {}, {}>", task.gradient_rule(index),
                       task.searches(), walker.lanes, index, task.rank(), task.axes[0].adaptive);
    // A lone contiguous axis has threads spread along it instead.
    const bool is_flat = task.rank() == 1 && !task.has_channels_inside();
    walker.wanted_strip = is_flat ? 1 : 8;
    walker.step_cost = 30;
    // An input visits every output whose span holds it.
    double visits = inputs(task);
    double turns = 0;  // Of the loops along the outer axes, which run even if the last is empty.
    for (const WindowAxis& axis : task.axes) {
      turns += visits;
      visits *= static_cast<double>(axis.output * std::min(axis.span(), axis.input)) /
                static_cast<double>(axis.input);
    }
    walker.shared_work = 25 * inputs(task) + 15 * turns + 30 * visits;
    walker.lane_work = 3 * inputs(task) + (3 + tap_work(task)) * visits;
    walker.longest_strip = is_flat ? 1 : 1 << 12;
  } else {
    const auto states = static_cast<int64_t>(2 * task.rank() + 2);
    const int64_t lane_bytes = task.state_bytes(limits.wide_indices ? 8 : 4);
    walker.lanes = lanes_that_fit(limits.lanes, states * lane_bytes, task);
    walker.state_bytes = walker.lanes * lane_bytes;
    walker.step_cost = 100;
    // Rows are read four taps at a time.
    const auto taps = [](const WindowAxis& axis) { return std::min(axis.window, axis.input); };
    const int64_t row = taps(task.axes.back());
    const double rows = product(task, taps) / static_cast<double>(row) * outputs(task);
    // Teams leave more lanes idle where pads clip the windows.
    const double idle = task.axes[0].adaptive ? 1 : 1.5;
    const double reads = idle * rows * static_cast<double>(round_up(row, int64_t{4}));
    walker.shared_work = 100 * outputs(task) + 15 * rows + 3 * reads;
    walker.lane_work = 8 * outputs(task) + (2 + tap_work(task)) * reads;
    walker.type = text("sf::ScanForward<{}, {}, {}, {}, {}, {}>", task.reducer(index),
                       task.side_type(), walker.lanes, index, task.rank(), task.axes[0].adaptive);
  }
  for (const WindowAxis& axis : task.axes)
    walker.axes.push_back(scan_steps(axis, task.is_backward));
  return walker;
}

}  // namespace sailfin::impl::gpu
