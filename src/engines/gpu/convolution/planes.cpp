// Launches for kernels/convolution/planes/, and the model that picks their tile.
#include <algorithm>
#include <limits>

#include "engines/gpu/convolution/pixel_gemm.hpp"
#include "engines/gpu/kernels/convolution/planes/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t widest_group = 32;
constexpr int64_t most_shared_bytes = 32 << 10;

/// As sf::PlanesTile, and in wgrad the taps that a warp takes.
struct Tile {
  int64_t groups = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t taps = 1;

  [[nodiscard]] int64_t sources() const { return groups * depth; }
  [[nodiscard]] int64_t results() const { return groups * columns; }
  [[nodiscard]] int64_t weights() const { return sources() * columns; }
  [[nodiscard]] std::string name() const {
    return text("{}x{}x{}x{}", groups, depth, columns, taps);
  }
  [[nodiscard]] std::string type_for(const ConvTask& task) const {
    return text("sf::PlanesTile<{}, {}, {}, {}, {}>", kernel_type(task.type()), task.spatial_rank,
                groups, depth, columns);
  }
};

int64_t depth_of(const ConvTask& task) {
  return task.is(ConvDirection::dgrad) ? task.group_filters : task.group_channels;
}

int64_t columns_of(const ConvTask& task) {
  return task.is(ConvDirection::dgrad) ? task.group_channels : task.group_filters;
}

/// Instructions for each useful product, or nothing if registers do not hold the tile.
std::optional<double> cost_of(const ConvTask& task, const Tile& tile) {
  // Instructions for a load with its address, for testing a tap, and for finding a pixel.
  constexpr int64_t load = 4;
  constexpr int64_t tap = 5;
  constexpr int64_t pixel = 40;
  constexpr int64_t most_results = 16;
  constexpr int64_t most_sources = 5;
  constexpr int64_t most_wgrad_registers = 128;
  if (!task.is(ConvDirection::wgrad)) {
    if (tile.taps > 1 || tile.results() > most_results || tile.sources() > most_sources)
      return std::nullopt;
    // Its share of the loop and of reading the weights costs about three more.
    return 1 + static_cast<double>(load * tile.sources() + tap + 3) /
                   static_cast<double>(tile.weights());
  }
  const int64_t sums = tile.taps * tile.weights();
  const int64_t loads = tile.taps * tile.sources() + tile.results();
  if (sums + loads + 3 * tile.taps > most_wgrad_registers) return std::nullopt;
  return static_cast<double>(ceil_div(task.taps(), tile.taps) *
                             (sums + load * loads + tap * tile.taps + pixel)) /
         static_cast<double>(task.taps() * tile.weights());
}

struct Choice {
  Tile tile;
  double cost = std::numeric_limits<double>::infinity();

  void consider(const ConvTask& task, Tile other) {
    constexpr int64_t most_taps = 9;
    for (other.taps = 1; other.taps <= std::min(task.taps(), most_taps); ++other.taps) {
      const std::optional<double> other_cost = cost_of(task, other);
      if (!other_cost) break;
      if (*other_cost < cost) *this = {other, *other_cost};
    }
  }
};

/// Tiles divide their groups, so the kernels have no ragged edge among the channels.
Choice choose_tile(const ConvTask& task) {
  constexpr int64_t longest_side = 16;
  Choice best;
  for (int64_t depth = 1; depth <= longest_side; ++depth) {
    if (depth_of(task) % depth != 0) continue;
    for (int64_t columns = 1; columns <= longest_side; ++columns) {
      if (columns_of(task) % columns == 0) best.consider(task, {1, depth, columns});
    }
  }
  for (int64_t groups = 2; groups <= 4; ++groups) {
    if (task.groups % groups == 0) best.consider(task, {groups, depth_of(task), columns_of(task)});
  }
  return best;
}

sf::PlanesTensor layout_of(const Operand& tensor) {
  sf::PlanesTensor layout{};
  layout.image_step = narrowed(tensor.strides[0]);
  layout.channel_step = narrowed(tensor.strides[1]);
  for (std::size_t i = 0; i < max_convolution_axes; ++i) {
    layout.steps[i] = narrowed(tensor.strides.at(2 + i));
    layout.extents[i] = narrowed(tensor.extents.at(2 + i));
  }
  return layout;
}

Refusal add_pixels(Steps& steps, const ConvTask& task, const Tile& tile) {
  PixelGemm gemm{task};
  gemm.describe_result(gemm.stream, gemm.result, 1);
  const int64_t chunks = depth_of(task) / tile.depth;
  const int64_t slice_bytes =
      chunks * task.taps() * size_of(DType::f32) * sf::planes_tap_floats(narrowed(tile.weights()));
  if (slice_bytes > most_shared_bytes) return "a group's weights do not fit in shared memory";
  const int64_t slices = gemm.result.extents[1] / tile.results();
  const int64_t pixel_blocks =
      ceil_div(gemm.stream.pixels(), int64_t{sf::planes_threads} * sf::planes_thread_pixels);
  // Finding its pixels costs a block as much as a few taps, so it takes what slices it can while
  // the device has many blocks to share out.
  const int64_t enough_blocks = int64_t{24} * steps.gpu.multiprocessors;
  const int64_t block_slices =
      std::clamp<int64_t>(pixel_blocks * gemm.phases * slices / enough_blocks, 1,
                          std::clamp<int64_t>(most_shared_bytes / 4 / slice_bytes, 1, slices));
  const int64_t blocks = pixel_blocks * gemm.phases * ceil_div(slices, block_slices);
  if (blocks > max_blocks) return "it needs too many blocks";

  const bool is_dgrad = task.is(ConvDirection::dgrad);
  const Five& weight_steps = task.weights.strides;
  sf::PlanesPixelArguments a{};
  a.problem = gemm.problem;
  a.layout = layout_of(gemm.source);
  a.result_channel_step = narrowed(gemm.result.strides[1]);
  a.weight_group_step = narrowed(task.group_filters * weight_steps[0]);
  a.weight_column_step = narrowed(weight_steps[is_dgrad ? 1 : 0]);
  a.weight_depth_step = narrowed(weight_steps[is_dgrad ? 0 : 1]);
  a.weight_tap_step = narrowed(task.weights.flat_step().value_or(0));
  a.taps = divider(task.taps());
  a.chunks = divider(chunks);
  a.group_columns = divider(columns_of(task));
  a.phases = divider(gemm.phases);
  a.pixel_blocks = divider(pixel_blocks);
  a.slices = narrowed(slices);
  a.block_slices = narrowed(block_slices);
  a.accumulate = task.accumulate;
  steps.add("convolution/planes/fprop_dgrad.cu",
            text("sf::planes_fprop_dgrad<{}>", tile.type_for(task)),
            launch_shape(blocks, sf::planes_threads, block_slices * slice_bytes), a,
            {gemm.source.address, task.weights.address, gemm.result.address, gemm.bias()});
  return {};
}

/// Warps fill the device a whole number of times, and each costs a few steps to start and end.
int64_t choose_split_pixels(const GpuInfo& gpu, const Tile& tile, int64_t pixels, int64_t tiles,
                            int64_t most_splits) {
  const int64_t registers = tile.taps * (tile.weights() + tile.sources() + 3) + tile.results() + 40;
  const int64_t places = gpu.multiprocessors *
                         (registers_per_multiprocessor / sf::planes_threads / registers) *
                         (sf::planes_threads / gpu.lanes);
  constexpr int64_t most_waves = 6;
  constexpr int64_t end_steps = 4;
  int64_t best = 0;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t waves = 1; waves <= most_waves; ++waves) {
    const int64_t splits = std::clamp<int64_t>(waves * places / tiles, 1, most_splits);
    const int64_t steps = ceil_div(pixels, splits * gpu.lanes);
    const int64_t cost = ceil_div(splits * tiles, places) * (steps + end_steps);
    if (cost >= least) continue;
    least = cost;
    best = steps * gpu.lanes;
  }
  return best;
}

Refusal add_weights(Steps& steps, const ConvTask& task, const Tile& tile) {
  const Stream stream = Stream::of_windows(task);
  const Operand weights = task.unflipped_weights();
  const int64_t bytes = weights.elements() * size_of(DType::f32);
  if (bytes > most_partial_bytes) return "its sums are too many";
  sf::PlanesWeightArguments a{};
  a.stream = stream.arguments();
  a.x_layout = layout_of(task.x);
  a.y_layout = layout_of(task.y);
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    a.window[i] = divider(task.axes[i].window);
    a.dilations[i] = narrowed(task.axes[i].dilation);
  }
  a.tap_tiles = divider(ceil_div(task.taps(), tile.taps));
  a.chunks = divider(task.group_channels / tile.depth);
  a.slices = divider(weights.extents[0] / tile.results());
  a.group_filters = divider(task.group_filters);
  a.group_channels = narrowed(task.group_channels);
  a.filters = narrowed(weights.extents[0]);
  a.taps = narrowed(task.taps());
  a.pixels = narrowed(stream.pixels());
  const int64_t tiles = a.tap_tiles.value * a.chunks.value * a.slices.value;
  a.split_pixels = narrowed(
      choose_split_pixels(steps.gpu, tile, stream.pixels(), tiles, most_partial_bytes / bytes));
  const int64_t splits = ceil_div(stream.pixels(), int64_t{a.split_pixels});
  const Partials partials{steps.allocate(splits * bytes), DType::f32, splits, task.meets_fillers};
  steps.add("convolution/planes/wgrad.cu",
            text("sf::planes_wgrad<{}, {}>", tile.type_for(task), tile.taps),
            launch_shape(ceil_div(splits * tiles * steps.gpu.lanes, int64_t{sf::planes_threads}),
                         sf::planes_threads),
            a, {task.x.address, task.y.address, partials.address});
  add_scatter(steps,
              Remap{weights}.then_axis(1, task.group_channels).then_plane().then_axis(0, a.filters),
              partials, task.accumulate);
  return {};
}

Refusal check(const ConvTask& task) {
  if (task.groups == 1 || std::max(task.group_channels, task.group_filters) > widest_group)
    return "it needs several groups, of up to 32 channels and filters";
  if (task.type() == DType::f64) return "it has no f64 form";
  if (!task.small) return "the tensors need 64-bit offsets";
  if (task.is(ConvDirection::wgrad)) return {};
  if (task.is(ConvDirection::dgrad) &&
      std::ranges::max(task.axes, {}, &WindowAxis::stride).stride > sf::most_phases) {
    return "the stride is more than 16";
  }
  const Operand& result = task.is(ConvDirection::dgrad) ? task.x : task.y;
  if (std::ranges::min(result.strides) < 0) return "the result has a negative stride";
  return task.weights.flat_step() ? "" : "the weights' taps are not evenly spaced";
}

bool has_phases(const ConvTask& task) {
  return task.is(ConvDirection::dgrad) && task.axes[2].stride > 1;
}

/// Dgrad tries every tap at each place in dx, though a window without padding has few there.
double tap_results(const ConvTask& task) {
  auto count = static_cast<double>(task.batch()) * static_cast<double>(task.y.extents[1]);
  for (const WindowAxis& axis : task.axes) {
    const int64_t places =
        task.is(ConvDirection::dgrad) ? ceil_div(axis.input, axis.stride) : axis.output;
    count *= static_cast<double>(places * axis.window);
  }
  return count;
}

/// Lanes that are far apart each move a sector through the second-level cache.
double sector_cycles(const Steps& steps, const ConvTask& task, int64_t source_apart,
                     double products) {
  constexpr int64_t sector_bytes = 32;
  if (task.is(ConvDirection::wgrad)) return 0;
  const bool is_dgrad = task.is(ConvDirection::dgrad);
  const Operand& result = is_dgrad ? task.x : task.y;
  const auto is_far = [&](int64_t apart) {
    return 2 * std::abs(apart) * size_of(task.type()) >= sector_bytes;
  };
  const double loads = is_far(source_apart) ? products / static_cast<double>(columns_of(task)) : 0;
  const bool spreads = is_far(result.strides[4] * (is_dgrad ? task.axes[2].stride : 1));
  return steps.memory_cycles(sector_bytes) *
         (loads / 3 + (spreads ? static_cast<double>(result.elements()) : 0));
}

/// Fitted on an H100, as is the next. Lanes are neighbouring pixels, whatever lies between them.
double own_cycles(const Steps& steps, const ConvTask& task, double instructions_each) {
  const int64_t apart =
      task.is(ConvDirection::dgrad) ? task.y.strides[4] : task.x.strides[4] * task.axes[2].stride;
  const double scattered = std::clamp(static_cast<double>(std::abs(apart)) / 4, 1.0, 8.0);
  const double products = tap_results(task) * static_cast<double>(task.group_channels);
  return 1.6 * scattered * steps.issue_cycles(products * instructions_each) +
         sector_cycles(steps, task, apart, products) +
         steps.memory_cycles(task) * (has_phases(task) ? 2 : 0.3);
}

/// A GEMM must copy planes first, and multiplies the zeros between merged groups.
bool gemm_is_faster(const Steps& steps, ConvTask task, double cycles) {
  if (!take_best_units(steps.gpu, task).empty()) return false;
  if (!task.has_planes()) return true;
  const double tap_cycles = task.units == Units::hopper ? 0.08
                            : task.units == Units::mma  ? 0.25
                            : task.group_channels <= 16 ? 0.3
                                                        : 0.6;
  const double copies = has_phases(task) || task.is(ConvDirection::wgrad) ? 2.3 : 1.3;
  return tap_results(task) / steps.gpu.multiprocessors * tap_cycles +
             steps.memory_cycles(task) * copies <
         cycles;
}

}  // namespace

Refusal add_planes(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check(task); !refusal.empty()) return refusal;
  const auto [tile, cost] = choose_tile(task);
  const double cycles = own_cycles(steps, task, cost);
  if (steps.may_defer && gemm_is_faster(steps, task, cycles))
    return "a GEMM is faster for these tensors";
  if (!steps.considers(tile.name(), variant)) return "it has another tile";
  steps.recipe.variant = tile.name();
  // A thread's taps follow each other, however few the threads are.
  const int64_t serial =
      task.is(ConvDirection::wgrad) ? 0 : task.taps() * depth_of(task) / tile.depth;
  steps.cycles += std::max({cycles, steps.memory_cycles(task), 350 * static_cast<double>(serial)});
  return (task.is(ConvDirection::wgrad) ? add_weights : add_pixels)(steps, task, tile);
}

}  // namespace sailfin::impl::gpu
