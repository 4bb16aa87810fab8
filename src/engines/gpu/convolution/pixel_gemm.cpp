#include "engines/gpu/convolution/pixel_gemm.hpp"

#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/epilogue.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Each position of the result takes every tap.
StreamAxis walk_forward(const WindowAxis& axis, sf::PhaseAxis& phases) {
  phases.phases = divider(1);
  phases.taps[0] = {static_cast<int>(axis.window), 0, 0};
  phases.tap_step = 1;
  phases.offset_step = static_cast<int>(axis.dilation);
  return {axis.output, -axis.pad_before, axis.stride, axis.span() - 1};
}

/// Phase a holds the positions a + stride * i. Tap t meets them, at dy[i + e], if
/// e = (a + pad - t * dilation) / stride is whole.
StreamAxis walk_backward(const WindowAxis& axis, sf::PhaseAxis& phases) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t period = axis.stride / common;
  const int64_t count = std::min(axis.stride, axis.input);
  phases.phases = divider(count);
  phases.tap_step = static_cast<int>(-period);
  phases.offset_step = static_cast<int>(axis.dilation / common);
  const int64_t lowest = ceil_div(axis.pad_before - axis.span() + 1, axis.stride);
  int64_t reach = 0;
  for (int64_t phase = 0; phase < count; ++phase) {
    for (int64_t tap = axis.window - 1; tap >= std::max<int64_t>(axis.window - period, 0); --tap) {
      const int64_t start = phase + axis.pad_before - tap * axis.dilation;
      if (start % axis.stride != 0) continue;
      const int64_t offset = start / axis.stride - lowest;
      phases.taps[phase] = {static_cast<int>(tap / period + 1), static_cast<int>(tap),
                            static_cast<int>(offset)};
      reach = std::max(reach, offset + tap / period * phases.offset_step);
    }
  }
  return {ceil_div(axis.input, axis.stride), lowest, 1, reach};
}

/// Whether stores along that axis are worth more than a copy through the workspace.
bool has_runs_along(std::size_t axis, const Operand& tensor) {
  return tensor.strides.at(axis) == 1 && tensor.reach() < INT32_MAX &&
         std::ranges::min(tensor.strides) >= 0;
}

}  // namespace

Stream Stream::of_windows(const ConvTask& task) {
  Stream stream{task.spatial_rank, task.batch()};
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    sf::PhaseAxis unused{};
    stream.axes.at(i) = walk_forward(task.axes[i], unused);
  }
  return stream;
}

int64_t Stream::pixels() const { return images * axes[0].extent * axes[1].extent * axes[2].extent; }

Stream Stream::with_halo() const {
  Stream longer = *this;
  longer.axes[2].extent += std::exchange(longer.axes[2].reach, 0);
  return longer;
}

sf::PixelStream Stream::arguments() const {
  sf::PixelStream stream{};
  stream.axes = rank;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    stream.extents[i] = divider(axes[i].extent);
    stream.corners[i] = static_cast<int>(axes[i].corner);
    stream.strides[i] = static_cast<int>(axes[i].stride);
  }
  return stream;
}

PixelGemm::PixelGemm(const ConvTask& of)
    : task{of},
      source{of.is(ConvDirection::dgrad) ? of.y : of.x},
      result{of.is(ConvDirection::dgrad) ? of.x : of.y},
      depth{of.is(ConvDirection::dgrad) ? of.group_filters : of.group_channels},
      columns{round_up(of.is(ConvDirection::dgrad) ? of.group_channels : of.group_filters,
                       granule_of(of.type()))},
      pitch{round_up(result.extents[1], granule_of(of.type()))},
      stream{of.spatial_rank, of.batch()} {
  int inner_taps = 1;
  for (std::size_t i = task.axes.size(); i-- > 0;) {
    sf::PhaseAxis& axis = problem.axes[i];
    stream.axes[i] =
        (task.is(ConvDirection::dgrad) ? walk_backward : walk_forward)(task.axes[i], axis);
    const int window = narrowed(task.axes[i].window);
    for (sf::PhaseTaps& taps : axis.taps) {
      taps.first_tap = (task.flipped ? window - 1 - taps.first_tap : taps.first_tap) * inner_taps;
    }
    axis.tap_step *= task.flipped ? -inner_taps : inner_taps;
    inner_taps *= window;
    phases *= axis.phases.value;
  }
}

int64_t PixelGemm::partial_bytes() const {
  return task.batch() * result.plane() * pitch * size_of(sum_type(task.type()));
}

bool PixelGemm::result_has_granules() const {
  return has_granules(result) && result.extents[1] == pitch;
}

void PixelGemm::describe_result(const Stream& walked, const Operand& tensor, int64_t unit) {
  sf::PixelProblem& p = problem;
  p.stream = walked.arguments();
  for (std::size_t i = 0; i < walked.axes.size(); ++i) {
    p.axes[i].extent = narrowed(tensor.extents.at(2 + i));
    p.axes[i].step = narrowed(tensor.strides.at(2 + i) / unit);
  }
  p.images = narrowed(task.batch());
  p.image_step = narrowed(tensor.strides[0] / unit);
  p.bias_step = task.bias ? narrowed(task.bias->strides[1]) : 0;
  p.phases = narrowed(phases);
  p.group_depth = narrowed(depth);
}

void PixelGemm::open_result(Steps& steps, const Stream& walked, const Writing& writing) {
  sf::PixelProblem& p = problem;
  p.partial = writing.splits > 1 || task.keeps_sums ||
              (task.accumulate && !(writing.accumulates && result_has_granules()));
  // Phases would write its planes an element at a time, or a short row.
  const bool has_runs =
      phases == 1 || result.strides[1] == 1 || result.extents[4] * size_of(result.type) >= 32;
  writes_elements = !p.partial && !result_has_granules() && writing.elements &&
                    p.axes[2].phases.value == 1 && has_runs &&
                    (has_runs_along(4, result) || (has_runs_along(1, result) && !steps.after));
  p.split_step = task.batch() * result.plane() * pitch;
  if (writes_elements || (!p.partial && result_has_granules())) {
    written = result;
  } else {
    written = Operand::interleaved(p.partial ? sum_type(task.type()) : task.type(), result.extents,
                                   pitch);
    written.address = steps.allocate(writing.splits * p.split_step * size_of(written.type));
  }

  describe_result(walked, written, writes_elements ? 1 : granule_of(task.type()));
  p.column_tiles = divider(ceil_div(columns, writing.tile_columns));
  p.groups = divider(task.groups);
  p.splits = divider(writing.splits);
  p.group_columns = narrowed(columns);
  p.columns = narrowed(result.extents[1]);
}

void PixelGemm::number_pixels() {
  int64_t step = 1;
  for (std::size_t i = stream.axes.size(); i-- > 0; step *= result.extents.at(2 + i))
    problem.axes[i].step = narrowed(step);
  problem.image_step = narrowed(step);
}

void PixelGemm::close_result(Steps& steps) const {
  if (task.keeps_sums) {
    steps.sums = {written.address, written.type, problem.splits.value};
  } else if (problem.partial) {
    // A chain could hide a NaN that needs repair.
    if (!meets_fillers &&
        add_chain_on_partials(steps, result, written, problem.splits.value, task.bias))
      return;
    add_scatter(steps, Remap::interleaved(result, pitch),
                {written.address, written.type, problem.splits.value, meets_fillers},
                task.accumulate, task.bias);
  } else if (written.address != result.address) {
    add_deinterleaving(steps, written, result);
  }
}

}  // namespace sailfin::impl::gpu
