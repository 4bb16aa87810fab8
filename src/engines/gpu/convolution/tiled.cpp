// Launches for kernels/convolution/tiled.cu and mma.cu, and the model that picks their tile.
#include <algorithm>
#include <limits>

#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/pixel_gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

struct Tile {
  int64_t rows;
  int64_t columns;

  [[nodiscard]] std::string name() const { return text("{}x{}", rows, columns); }
};

struct Choice {
  Tile tile{};
  int64_t tiles = 0;
  int64_t splits = 1;
  double cycles = std::numeric_limits<double>::infinity();
  double busy = 0;  ///< Those of them that are not for adding up splits.
};

/// A GEMM's sizes. Its sum has `steps` of one stage each.
struct Work {
  int64_t rows;
  int64_t columns;
  int64_t copies;  ///< Groups, and in dgrad phases.
  int64_t steps;
  int64_t partial_bytes;
};

int64_t step_elements(const ConvTask& task) { return sf::tiled_step_bytes / size_of(task.type()); }

int64_t shared_bytes(const ConvTask& task, const Tile& tile) {
  const auto stage = [&](int64_t count) -> int64_t {
    return sf::tiled_stage_bytes(task.is(ConvDirection::wgrad), narrowed(count),
                                 narrowed(size_of(task.type())));
  };
  return sf::tiled_stages * (stage(tile.rows) + stage(tile.columns));
}

int64_t staged_bytes(const ConvTask& task, const Tile& tile) {
  const int64_t size = size_of(task.type());
  return 4 * tile.rows +
         tile.columns * sf::tiled_column_pitch(narrowed(tile.rows), narrowed(size)) * size;
}

InlineVector<Tile, 4> tiles_for(const GpuInfo& gpu, DType type, int64_t columns) {
  // Registers hold half as many sums in f64.
  const bool roomy = type != DType::f64;
  if (columns <= 16) return {{roomy ? 256 : 128, 16}, {64, 16}};
  if (columns <= 32) return {{roomy ? 256 : 128, 32}, {64, 32}};
  InlineVector<Tile, 4> tiles{{64, 64}};
  if (roomy) tiles.push_back({128, 64});
  // AMD's compiler runs out of registers for this one.
  if (roomy && columns > 64 && !gpu.is_amd()) tiles.push_back({128, 128});
  if (round_up(columns, 32) % 64 != 0) tiles.push_back({roomy ? 256 : 128, 32});
  return tiles;
}

/// With one multiprocessor to itself.
double step_cycles(const GpuRates& rates, const ConvTask& task, const Tile& tile) {
  const auto sums = static_cast<double>(tile.rows * tile.columns);
  const auto lines = static_cast<double>(tile.rows + tile.columns);
  // A step is 32 products of 16 bits for each sum, and mma.sync reaches three quarters of the peak.
  if (task.units == Units::mma) return sums * 32 / (0.75 * rates.matrix_products) + lines + 60;
  const double products = task.type() == DType::f64 ? rates.f64_products : rates.f32_products;
  return sums * static_cast<double>(step_elements(task)) / products + 1.5 * lines + 100;
}

Choice choose(Steps& steps, const ConvTask& task, const Work& work, std::string_view variant) {
  const int64_t processors = steps.gpu.multiprocessors;
  Choice best;
  for (const Tile& tile : tiles_for(steps.gpu, task.type(), work.columns)) {
    const int64_t tiles =
        ceil_div(work.rows, tile.rows) * ceil_div(work.columns, tile.columns) * work.copies;
    if (shared_bytes(task, tile) > steps.gpu.shared_bytes_per_block || tiles > max_blocks ||
        !steps.considers(tile.name(), variant)) {
      continue;
    }
    const int64_t resident = tile.rows * tile.columns >= 8192 ? 2 : 4;
    const int64_t most_splits =
        std::max<int64_t>(std::min(work.steps / 2, most_partial_bytes / work.partial_bytes), 1);
    const double ends = 500 + static_cast<double>(tile.rows * tile.columns) / 8;
    for (const int64_t halves : {0, 1, 2, 4, 8, 12, 16}) {
      const int64_t splits = std::clamp<int64_t>(processors * halves / 2 / tiles, 1, most_splits);
      const int64_t turns = ceil_div(tiles * splits, processors);
      // Without its neighbours, a block hides less of its latency.
      const double blocks =
          static_cast<double>(turns) + static_cast<double>(round_up(turns, resident) - turns) / 4;
      const double busy = blocks * (static_cast<double>(ceil_div(work.steps, splits)) *
                                        step_cycles(steps.rates, task, tile) +
                                    ends);
      const bool is_summed = splits > 1 || task.is(ConvDirection::wgrad);
      const double cycles = busy + (is_summed ? summing_cycles(splits * work.partial_bytes) : 0);
      if (cycles < best.cycles) best = {tile, tiles, splits, cycles, busy};
    }
  }
  return best;
}

sf::GranuleTensor layout_of(const Operand& tensor) {
  const int64_t granule = granule_of(tensor.type);
  sf::GranuleTensor layout{};
  layout.image_step = static_cast<sf::u32>(tensor.strides[0] / granule);
  for (std::size_t i = 0; i < max_convolution_axes; ++i) {
    layout.steps[i] = static_cast<sf::u32>(tensor.strides.at(2 + i) / granule);
    layout.extents[i] = narrowed(tensor.extents.at(2 + i));
  }
  layout.channels = narrowed(ceil_div(tensor.extents[1], granule));
  return layout;
}

template <class Arguments>
void launch(Steps& steps, const ConvTask& task, const Choice& c, const Arguments& arguments,
            const Addresses& addresses, const std::string& more = "") {
  const bool mma = task.units == Units::mma;
  const bool wgrad = task.is(ConvDirection::wgrad);
  steps.recipe.variant = c.tile.name();
  // What suffices to compare tiles leaves out some stalls, above all of blocks with no neighbours.
  // Slower tensor cores than Hopper's wait less for their operands.
  const double starved = std::min(steps.rates.matrix_products / 2048, 1.0);
  const bool is_sparse = c.tiles * c.splits <= int64_t{2} * steps.gpu.multiprocessors;
  steps.cycles +=
      (mma ? 1 + (wgrad ? 0.3 : 0.6) * starved : 1.25) *
          std::max(c.busy, steps.memory_cycles(task.moved_bytes())) +
      (is_sparse ? 0.35 * c.busy : 0) +
      steps.shared_out(static_cast<double>(c.tiles * c.splits) * (wgrad && !mma ? 2400 : 130));
  steps.add(mma ? "convolution/mma.cu" : "convolution/tiled.cu",
            text("sf::tiled_{}<sf::{}Tile<{}, {}, {}, {}>{}>", wgrad ? "wgrad" : "fprop_dgrad",
                 mma ? "Mma" : "Scalar", kernel_type(task.type()), c.tile.rows, c.tile.columns,
                 wgrad, more),
            launch_shape(c.tiles * c.splits, sf::tiled_threads, shared_bytes(task, c.tile)),
            arguments, addresses);
}

}  // namespace

Refusal add_tiled_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant) {
  PixelGemm gemm{task};
  const int64_t granule = granule_of(task.type());
  const int64_t terms = task.taps() * round_up(gemm.depth, granule);
  const Choice c =
      choose(steps, task,
             {gemm.stream.pixels(), gemm.columns, task.groups * gemm.phases,
              ceil_div(terms, step_elements(task) * gemm.phases), gemm.partial_bytes()},
             variant);
  if (c.tiles == 0) return "no tile fits";
  const int64_t staged = staged_bytes(task, c.tile);
  gemm.open_result(steps, gemm.stream,
                   {.tile_columns = c.tile.columns,
                    .splits = c.splits,
                    .accumulates = true,
                    .elements = staged <= steps.gpu.shared_bytes_per_block});

  sf::TiledPixelArguments a{};
  const auto epilogue = Epilogue::of(steps, gemm, granule);
  if (epilogue) a.epilogue = epilogue->arguments();
  a.problem = gemm.problem;
  a.layout = layout_of(gemm.source);
  a.granules = narrowed(ceil_div(gemm.depth, granule));
  a.weight_lines = narrowed(task.weights.extents[0] / task.groups);
  a.weight_line_step = static_cast<sf::u32>(task.weights.strides[0] / granule);
  a.weight_tap_step = static_cast<sf::u32>(task.weights.flat_step().value_or(0) / granule);
  a.all_phases = divider(gemm.phases);
  a.writes_elements = gemm.writes_elements;
  a.column_step = narrowed(gemm.written.strides[1]);
  a.accumulate = task.accumulate && !a.problem.partial;
  launch(steps, task, c, a,
         {gemm.source.address, task.weights.address, gemm.written.address, gemm.bias()},
         text(", {}, {}", gemm.meets_fillers, Epilogue::type_of(epilogue)));
  std::uint32_t& shared = steps.recipe.launches.back().shape.shared_bytes;
  if (gemm.writes_elements) {
    shared = std::max(shared, static_cast<std::uint32_t>(staged));
    steps.cycles += steps.shared_out(0.1 * static_cast<double>(gemm.result.elements()));
  }
  if (gemm.meets_fillers) bind_formula(steps, offsetof(sf::TiledPixelArguments, formula));
  if (epilogue) epilogue->bind(steps, offsetof(sf::TiledPixelArguments, epilogue));
  gemm.close_result(steps);
  return {};
}

Refusal add_tiled_wgrad(Steps& steps, const ConvTask& task, std::string_view variant,
                        Partials& partials) {
  const int64_t granule = granule_of(task.type());
  const Stream stream = Stream::of_windows(task);
  const int64_t rows = task.taps() * round_up(task.group_channels, granule);
  const int64_t bytes = weight_sum_bytes(task);
  const Choice c = choose(steps, task,
                          {rows, task.group_filters, task.groups,
                           ceil_div(stream.pixels(), step_elements(task)), bytes},
                          variant);
  if (c.tiles == 0) return "no tile fits";
  partials = {steps.allocate(c.splits * bytes), sum_type(task.type()), c.splits,
              task.meets_fillers};

  sf::TiledWgradArguments a{};
  a.stream = stream.arguments();
  a.x_layout = layout_of(task.x);
  a.y_layout = layout_of(task.y);
  a.granules = divider(ceil_div(task.group_channels, granule));
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    a.window[i] = divider(task.axes[i].window);
    a.dilations[i] = narrowed(task.axes[i].dilation);
  }
  a.row_tiles = divider(ceil_div(rows, c.tile.rows));
  a.column_tiles = divider(ceil_div(task.group_filters, c.tile.columns));
  a.groups = divider(task.groups);
  a.rows = narrowed(rows);
  a.pixels = narrowed(stream.pixels());
  a.splits = narrowed(c.splits);
  a.group_channels = narrowed(task.group_channels);
  a.group_filters = narrowed(task.group_filters);
  launch(steps, task, c, a, {task.x.address, task.y.address, partials.address});
  return {};
}

}  // namespace sailfin::impl::gpu
