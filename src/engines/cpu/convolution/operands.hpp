// A convolution as the families of matrix_loops.hpp see it. Each sum's terms are its group's
// channels and the window's taps, and a Box of terms has those channels in place of images.
#pragma once

#include <optional>
#include <vector>

#include "engines/cpu/convolution/matrix_loops.hpp"
#include "engines/engine.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu {

using Axes = std::array<WindowAxis, max_convolution_axes>;
using Ports = std::span<void* const>;

/// Work is cut for this many threads, however many there are.
inline constexpr int64_t usual_tasks = 16;

inline int64_t length(Range range) { return range.end - range.begin; }
inline Range range_of(const Box& box, std::size_t axis) {
  return {box.begin[axis], box.begin[axis] + box.size[axis]};
}
inline Range shifted(Range range, int64_t by) { return {range.begin + by, range.end + by}; }
/// One of the parts of that size into which a total is cut.
inline Range part_of(int64_t total, int64_t size, int64_t number) {
  return {number * size, std::min((number + 1) * size, total)};
}

/// Those of the numbers `among` whose multiples of `step` lie in a range.
inline Range multiples_in(Range range, int64_t step, Range among) {
  const int64_t begin = std::clamp(ceil_div(range.begin, step), among.begin, among.end);
  return {begin, std::clamp(ceil_div(range.end, step), begin, among.end)};
}

/// The first multiples of a step.
inline std::vector<int64_t> multiples_of(int64_t step, int64_t count) {
  std::vector<int64_t> list(static_cast<std::size_t>(count));
  for (int64_t i = 0; i < count; ++i) list[i] = i * step;
  return list;
}

/// Without the taps that meet only padding from those pixels of the result. It may be empty.
Box clip_terms(Box terms, const Box& pixels, const Axes& axes);

/// An odd number of cache lines, so that the rows of a buffer land in every set.
inline int64_t odd_pitch(int64_t elements, const Registers& registers) {
  const int64_t line = ScratchLayout::line_bytes / registers.element_bytes;
  return (ceil_div(elements, line) | 1) * line;
}

/// Cuts the terms into blocks, with their channels either outermost or innermost.
class TermBlocks {
 public:
  TermBlocks() = default;
  TermBlocks(const Four& extents, int64_t most_terms, bool channels_inner = false);

  [[nodiscard]] int64_t count() const { return boxes_.count(); }
  [[nodiscard]] Box largest() const { return restored(boxes_.largest()); }
  [[nodiscard]] Box operator[](int64_t number) const { return restored(boxes_[number]); }
  /// Of a row of a buffer that holds just those terms.
  [[nodiscard]] Four steps(const Box& terms) const;

 private:
  [[nodiscard]] Box restored(Box box) const;

  Boxes boxes_;
  bool channels_inner_ = false;
};

struct Operands {
  explicit Operands(const Convolution& convolution);

  [[nodiscard]] Four terms_of(int64_t channels) const {
    return {channels, axes[0].window, axes[1].window, axes[2].window};
  }

  [[nodiscard]] int64_t panel_step() const {
    return panels ? filter.taps * filter.depth * panels->panel_columns() : 0;
  }

  /// Some columns' weights for some terms, whose channels are the filter's depth. The last axis is
  /// the columns. Taps are numbered as they meet x.
  [[nodiscard]] Copy weights_of(int64_t group, Range columns, const Box& terms,
                                const Four& buffer_steps, int64_t buffer_column_step) const;

  /// `copy` is one from weights_of(), for those columns.
  template <class W>
  void read_weights(const MatrixLoops<W>& loops, Ports ports, Copy copy, Range columns,
                    W* buffer) const {
    const int64_t width = panels ? panels->panel_columns() : columns.end;
    for (int64_t column = columns.begin, count = 0; column < columns.end; column += count) {
      count = copy.axes.back().size = std::min(width - column % width, columns.end - column);
      loops.read(ports[Convolution::weights_port], filter.type, copy, buffer);
      copy.offset += count + (filter.taps * filter.depth - 1) * width;
      copy.buffer_offset += count * copy.axes.back().buffer_step;
    }
  }

  /// Of some channels of the result: zeros if the layer has none.
  template <class W>
  void read_bias(const MatrixLoops<W>& loops, Ports ports, Range channels, W* buffer) const {
    std::fill_n(buffer, length(channels), W{0});
    if (conv->has_bias())
      loops.read(ports[Convolution::bias_port], conv->bias().type, bias_of(channels), buffer);
  }
  [[nodiscard]] Copy bias_of(Range channels) const;

  const Convolution* conv;
  bool backward;
  Image x;
  Image y;
  Filter filter;
  std::optional<WeightPanels> panels;
  Axes axes;
};

/// Runs work(task, its worker's part of the workspace) for each task.
template <class Task>
void for_each_task(const Threads& threads, int64_t tasks, const RunArguments& run,
                   const ScratchLayout& scratch, const Task& work) {
  std::byte* const all = ScratchLayout::aligned(run.workspace);
  threads.for_each(tasks,
                   [&](int64_t task, int worker) { work(task, all + worker * scratch.bytes()); });
}

/// Fprop or dgrad, by a Family that has `scratch` and tasks that are alike. If its workers keep
/// something from task to task, `held` says what, and is -1 at first.
template <class Family>
struct Tasks {
  [[nodiscard]] std::size_t host_bytes() const { return sizeof *this + family.host_bytes(); }
  [[nodiscard]] int64_t workspace_bytes() const {
    return threads->count() * family.scratch.bytes() + ScratchLayout::line_bytes;
  }
  [[nodiscard]] Work work() const {
    return Work{}.add(family.task_work(), product(family.tasks()));
  }

  void operator()(const RunArguments& run) const {
    if constexpr (requires { family.held; }) {
      for (int worker = 0; worker < threads->count(); ++worker)
        *family.held(ScratchLayout::aligned(run.workspace) + worker * family.scratch.bytes()) = -1;
    }
    for_each_task(*threads, family.tasks(), run, family.scratch,
                  [&](int64_t task, std::byte* own) { family.run_task(run.ports, own, task); });
  }

  Family family;
  const Threads* threads;
};

/// A kernel is its own Executable, and counts its work. If that depends on the threads, the usual
/// work ranks it.
template <class Kernel>
Offer offer_kernel(const Convolution& conv, Kernel kernel, const std::optional<Work>& usual = {}) {
  return propose({.workspace_bytes = kernel.workspace_bytes(),
                  .microseconds = (usual ? *usual : kernel.work()).microseconds(),
                  .guarantees = widened_guarantees(conv.type()),
                  .host_bytes = kernel.host_bytes(),
                  .build = [kernel = std::move(kernel)](auto) -> Executable { return kernel; }});
}

/// Returns offer(loops), with those of the type that the problem's sums have.
template <class MakeOffer>
Offer offer_with_loops(const Problem& problem, const MakeOffer& offer) {
  if (problem.as<Convolution>().type() != DType::f64)
    return offer(*MatrixLoops<float>::dispatched());
  const auto* const loops = MatrixLoops<double>::dispatched();
  return loops != nullptr ? offer(*loops) : refuse("this CPU has no f64 vectors");
}

}  // namespace sailfin::impl::cpu
