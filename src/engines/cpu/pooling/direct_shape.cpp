#include "engines/cpu/pooling/direct_shape.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "engines/cpu/pooling/sweep_shape.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr std::size_t listed_windows = 128;
/// The most terms that are added one after another in the type of the tensors.
constexpr int64_t most_terms = 256;
constexpr int64_t exact_in_f32 = 1 << 24;
/// Backward clears a task's planes first, and they should still be in the cache afterwards.
constexpr int64_t cleared_elements = 64 << 10;

double real(int64_t count) { return static_cast<double>(count); }

int64_t most_taps(const WindowAxis& axis) {
  return std::min(axis.window, ceil_div(axis.input, axis.dilation));
}

}  // namespace

std::string_view DirectShape::objection(const Pooling& pooling) {
  if (pooling.axes.size() > volume_rank) return "it has at most three spatial axes";
  if (pooling.mode == PoolMode::lp) return "the mode is Lp";
  double overlap = 1;
  for (const WindowAxis& axis : pooling.axes) {
    if (axis.has_empty_window()) return "a window has no valid tap";
    overlap *= real(axis.adaptive ? ceil_div(axis.output, axis.input) + 1
                                  : std::min(ceil_div(axis.span(), axis.stride), axis.output));
  }
  if (!pooling.is_backward()) return {};
  if (pooling.mode == PoolMode::max) return "the gradient goes to one tap alone";
  if (size_of(pooling.type()) == 2) return "dx is too narrow to hold sums";
  if (overlap > most_terms) return "more than 256 windows overlap";
  const View dx{pooling.unpooled()};
  const bool is_packed = dx.pixel_step == (dx.lane_step == 1 ? pooling.channels() : 1) ||
                         pooling.unpooled().is_channels_first();
  return dx.flat && is_packed ? "" : "dx has gaps in its images";
}

DirectShape::DirectShape(const Pooling& given, const Kernels& given_kernels)
    : pooling{&given},
      volume{given},
      unpooled{given.is_backward() ? Pooling::dx : Pooling::x},
      pooled{given.is_backward() ? Pooling::dy : Pooling::y},
      kernels{&given_kernels} {
  const View& view = volume.views[unpooled];
  const std::array steps{view.slice_step, view.row_step, view.pixel_step};
  for (std::size_t i = 0; i < volume_rank; ++i) {
    const WindowAxis& axis = volume.axes[i];
    const int64_t dilation = axis.dilation < axis.input ? axis.dilation : 0;
    tap_steps[i] = steps[i] * dilation;
    index_steps[i] =
        volume.index_steps[i] * (given.index_kind == IndexKind::compact ? 1 : dilation);
  }
  const auto& [deep, down, row] = volume.axes;
  const View& small = volume.views[pooled];
  if (!row.adaptive && row.output > 1) {
    whole_windows = {
        ceil_div(row.pad_before, row.stride),
        std::min(floor_div(row.input + row.pad_before - row.span(), row.stride) + 1, row.output)};
    const bool counts_taps = given.index_kind == IndexKind::compact;
    window_step = {
        length(whole_windows) > 1 ? row.stride * view.pixel_step : 0, small.pixel_step,
        volume.views[Pooling::indices].pixel_step,
        counts_taps || length(whole_windows) <= 1 ? 0 : row.stride * volume.index_step(pixel_axis)};
  }
  has_vectors_along_rows = given.mode == PoolMode::max && !given.has(Pooling::indices) &&
                           small.pixel_step == 1 && length(whole_windows) >= kernels->lanes;
  deals_taps = (row.stride == 3 || row.stride == 4) && row.window >= row.stride &&
               row.dilation == 1 && view.pixel_step == 1 && size_of(given.type()) > 2;
  // A load waits long for a masked store of AVX-512 that reaches into its pixel.
  const bool stalls =
      kernels->lanes * size_of(given.type()) >= 64 && given.channels() < kernels->lanes;
  const bool lanes_suffice =
      given.is_backward() ? small.lane_step == 1 && !stalls
      : given.mode == PoolMode::average
          ? std::max(deep.window * down.window, row.window) <= most_terms
          : !given.has(Pooling::indices) ||
                (volume.plane_index_step == 0 && given.window_taps() <= exact_in_f32 &&
                 deep.input * down.input * row.input <= exact_in_f32);
  has_vectors_of_channels = volume.interleaved && lanes_suffice &&
                            (!has_vectors_along_rows || volume.lanes >= kernels->lanes);
}

bool DirectShape::beats_a_sweep() const {
  // Whole vectors of channels stream through a sweep in order, which the models leave out.
  const bool streams = volume.interleaved && volume.lanes % kernels->lanes == 0;
  return (streams ? 4 : 1.3) * own_time() < sweep_time();
}

double DirectShape::vectors_of_planes() const {
  return real(volume.images * ceil_div(volume.lanes, kernels->lanes));
}

// Both models are in nanoseconds, and fitted to random layers.

double DirectShape::own_time() const {
  const auto& [deep, down, row] = volume.axes;
  const bool has_indices = pooling->has(Pooling::indices);
  const bool is_max = pooling->mode == PoolMode::max;
  const double rows = real(deep.output * down.output);
  const double tap_rows = real(most_taps(deep) * most_taps(down));
  const double taps = tap_rows * real(most_taps(row));
  const int64_t whole = std::max<int64_t>(length(whole_windows), 0);
  const double listing = 8 * rows * real(row.output - whole + 1);
  if (has_vectors_of_channels) {
    // Each vector goes through a large window by itself, a part of a line from every pixel.
    const double scattering = taps > 32 && volume.lanes > 64 ? 2 : 1;
    const double tap = scattering * (is_max ? 1.7 : pooling->is_backward() ? 1 : 0.65);
    return listing + vectors_of_planes() * rows * real(row.output) *
                         ((has_indices ? 12 : 3.5) + 0.6 * tap_rows + tap * taps);
  }
  const double window = (has_indices ? 6 : 2) + 0.6 * tap_rows +
                        taps * (has_indices ? 1.4
                                : is_max    ? 0.75
                                            : 0.4);
  // Single 16-bit floats are slow to convert.
  const double single = size_of(pooling->type()) == 2 ? 3 : 1;
  const int64_t in_vectors = has_vectors_along_rows ? whole : 0;
  const double gathering = (row.stride <= 2 && !volume.interleaved) || deals_taps ? 1 : 3;
  return listing + real(volume.images * volume.lanes) * rows * window *
                       (single * real(row.output - in_vectors) +
                        gathering * real(ceil_div(in_vectors, kernels->lanes)));
}

double DirectShape::sweep_time() const {
  const bool has_indices = pooling->has(Pooling::indices);
  const int64_t vector_bytes = kernels->lanes * size_of(wide_type(pooling->type()));
  const auto sweep = SweepShape::plan(volume, pooling->is_backward(), kernels->lanes, vector_bytes,
                                      vector_bytes * (has_indices ? 2 : 1));
  const auto is_dilated = [](const WindowAxis& axis) { return axis.dilation > 1; };
  if (!sweep || (pooling->is_backward() && std::ranges::any_of(volume.axes, is_dilated)))
    return std::numeric_limits<double>::infinity();
  const auto taps = [](const SweepAxis& axis) {
    return real(axis.destinations()) *
           (axis.backward ? std::min(real(axis.window.window) * real(axis.sources()) /
                                         real(axis.destinations()),
                                     real(axis.sources()))
                          : real(most_taps(axis.window)));
  };
  const double slices = taps(sweep->slices);
  const double rows =
      slices * (sweep->ring_rows > 0 ? real(sweep->rows.sources()) : taps(sweep->rows));
  const double row = real(sweep->pixels.destinations());
  const double result_rows = real(sweep->slices.destinations() * sweep->rows.destinations());
  const double tiles = real(ceil_div(sweep->pixels.destinations(), sweep->tile_pixels));
  const bool is_staged =
      !volume.interleaved || volume.lanes % kernels->lanes != 0 || size_of(pooling->type()) == 2;
  const double sources = rows * tiles * real(sweep->pixels.reach(sweep->tile_pixels));
  const double moving = is_staged ? 1.8 * sources + 3 * result_rows * row : result_rows * row;
  const double reducing = 0.8 * rows * taps(sweep->pixels) + 1.2 * slices * taps(sweep->rows) * row;
  const double setting_up =
      (7 * row + 30 * (rows + result_rows) * tiles / 2) / real(sweep->tile_vectors);
  return vectors_of_planes() * (moving + reducing + setting_up) * (has_indices ? 2 : 1);
}

Tiling DirectShape::tile(const Threads& threads) const {
  const auto& [deep, down, across] = volume.axes;
  const int64_t outputs = deep.output * down.output * across.output;
  const int64_t planes = volume.images * volume.lanes;
  if (pooling->is_backward()) {
    const int64_t plane = deep.input * down.input * across.input;
    const int64_t most = std::min(task_elements(threads, planes, real(plane)),
                                  std::max<int64_t>(cleared_elements / plane, 4));
    return {{{image_axis, volume.images},
             {lane_axis, volume.lanes, volume.interleaved ? volume.lanes : 1},
             {slice_axis, deep.output, deep.output},
             {row_axis, down.output, down.output},
             {pixel_axis, across.output, across.output}},
            most * outputs};
  }
  // A scalar tap costs as much as a vector of them.
  return {{{image_axis, volume.images},
           {lane_axis, volume.lanes, has_vectors_of_channels ? 1024 : 16},
           {slice_axis, deep.output},
           {row_axis, down.output},
           {pixel_axis, across.output, kernels->lanes}},
          task_elements(threads, planes * outputs, 8 * real(pooling->window_taps()))};
}

DirectShape::Window DirectShape::along(VolumeAxis which, int64_t output, Window window) const {
  const WindowAxis& axis = volume.axis(which);
  const Taps taps = axis.taps(output);
  const auto offset = [&](Pooling::Port port, int64_t at) {
    const View& view = volume.views[port];
    return at * (which == pixel_axis ? view.pixel_step
                 : which == row_axis ? view.row_step
                                     : view.slice_step);
  };
  window.place.unpooled += offset(unpooled, taps.position);
  window.place.pooled += offset(pooled, output);
  window.place.indices += offset(Pooling::indices, output);
  window.place.index += volume.index_step(which) *
                        (pooling->index_kind == IndexKind::compact ? taps.first : taps.position);
  window.taps[which - slice_axis] = taps.count;
  if (pooling->divisor == 0)
    window.divisor *= real(pooling->count_pads ? axis.padded_taps(output) : taps.count);
  return window;
}

void DirectShape::clear(const RunArguments& arguments, const Box& box) const {
  const View& view = volume.views[Pooling::dx];
  const int64_t bytes = size_of(view.type);
  const int64_t together = volume.interleaved ? volume.lanes : 1;
  const int64_t run = volume.axes[0].input * volume.axes[1].input * volume.axes[2].input * together;
  for (int64_t image = box[image_axis].begin; image < box[image_axis].end; ++image) {
    for (int64_t lane = box[lane_axis].begin; lane < box[lane_axis].end; lane += together) {
      std::memset(
          static_cast<std::byte*>(arguments.ports[Pooling::dx]) + view.offset(image, lane) * bytes,
          0, static_cast<std::size_t>(run * bytes));
    }
  }
}

[[gnu::flatten]] void DirectShape::run(const RunArguments& arguments, const Box& box) const {
  if (pooling->is_backward()) clear(arguments, box);
  const Kernels::Pool pool = has_vectors_of_channels ? kernels->by_channels : kernels->by_planes;
  std::array<Window, listed_windows> windows;
  std::size_t count = 0;
  const auto flush = [&] {
    for (int64_t image = box[image_axis].begin; image < box[image_axis].end; ++image)
      pool(*this, arguments, {windows.data(), count}, image, box[lane_axis]);
    count = 0;
  };
  const Range pixels = box[pixel_axis];
  const Range whole{std::max(whole_windows.begin, pixels.begin),
                    std::min(whole_windows.end, pixels.end)};
  Window origin{};
  origin.divisor = real(pooling->divisor != 0 ? pooling->divisor : 1);
  for (int64_t slice = box[slice_axis].begin; slice < box[slice_axis].end; ++slice) {
    const Window in_slice = along(slice_axis, slice, origin);
    for (int64_t row = box[row_axis].begin; row < box[row_axis].end; ++row) {
      const Window in_row = along(row_axis, row, in_slice);
      for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
        Window& window = windows[count] = along(pixel_axis, pixel, in_row);
        pixel += window.count = pixel == whole.begin ? std::max<int64_t>(length(whole), 1) : 1;
        if (++count == windows.size()) flush();
      }
    }
  }
  if (count > 0) flush();
}

}  // namespace sailfin::impl::cpu
