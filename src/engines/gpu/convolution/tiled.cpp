// Launches for kernels/convolution/tiled.cu and mma.cu.
#include <algorithm>
#include <bit>

#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/pixel_gemm.hpp"
#include "engines/gpu/convolution/tiled/model.hpp"
#include "engines/gpu/kernels/convolution/tiled/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr Refusal too_wide = "its windows reach too far";

int64_t staged_bytes(const ConvTask& task, const Tiling& tiling) {
  const int64_t size = size_of(task.type());
  return 4 * tiling.rows +
         tiling.columns * sf::tiled_column_pitch(narrowed(tiling.rows), narrowed(size)) * size;
}

sf::GranuleTensor layout_of(const Operand& tensor) {
  const int64_t granule = granule_of(tensor.type);
  sf::GranuleTensor layout{};
  layout.image_step = static_cast<sf::u32>(tensor.strides[0] / granule);
  for (std::size_t i = 0; i < max_convolution_axes; ++i) {
    layout.extents[i] = narrowed(tensor.extents.at(2 + i));
    layout.steps[i] = static_cast<sf::u32>(tensor.strides.at(2 + i) / granule);
  }
  layout.channels = narrowed(ceil_div(tensor.extents[1], granule));
  return layout;
}

/// Taps lie so many positions apart. Nothing if the bounds need more than 63 bits.
std::optional<sf::Im2col> windows_over(const Operand& tensor, const Stream& stream,
                                       const std::array<int64_t, max_convolution_axes>& apart) {
  sf::Im2col windows{};
  windows.tensor = layout_of(tensor);
  int bits = 0;
  for (std::size_t i = 0; i < apart.size(); ++i) {
    const int64_t reach = stream.axes.at(i).reach;
    const auto counter = static_cast<int>(std::bit_width(static_cast<sf::u64>(reach)));
    if (bits + 2 * (counter + 1) > 63) return std::nullopt;
    const sf::u64 before = sf::u64{1} << bits;
    const sf::u64 beyond = before << (counter + 1);
    windows.axes[i] = {before, beyond, static_cast<sf::u64>(apart[i]) * (beyond - before),
                       static_cast<sf::u32>(apart[i]) * windows.tensor.steps[i],
                       narrowed(reach + 1)};
    windows.guards |= (before | beyond) << counter;
    bits += 2 * (counter + 1);
  }
  return windows;
}

template <class Arguments>
void launch(Steps& steps, const ConvTask& task, const Tiling& t, const Arguments& arguments,
            const Addresses& addresses, const std::string& more = "") {
  const bool mma = task.units == Units::mma;
  const bool wgrad = task.is(ConvDirection::wgrad);
  steps.recipe.variant = t.name();
  steps.cycles += t.cycles;
  // Where wgmma serves a layer's other sizes, a few microseconds are not worth these compiles.
  if (mma && steps.may_defer && steps.gpu.architecture == "sm_90a" &&
      (!wgrad || task.type() != DType::f32)) {
    steps.cycles += 10'000;
  }
  steps.add(mma ? "convolution/mma.cu" : "convolution/tiled.cu",
            text("sf::tiled_{}<sf::{}Tile<sf::TileShape<{}, {}, {}, {}, {}, {}>>, sf::u{}{}>",
                 wgrad ? "wgrad" : "fprop_dgrad", mma ? "Mma" : "Scalar", kernel_type(task.type()),
                 t.rows, t.columns, wgrad, t.step_bytes, t.stages,
                 arguments.windows.guards <= INT32_MAX ? 32 : 64, more),
            launch_shape(t.blocks, t.threads(), t.shared_bytes()), arguments, addresses);
}

}  // namespace

Refusal add_tiled_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant) {
  PixelGemm gemm{task};
  const auto& axes = gemm.problem.axes;
  const auto windows = windows_over(
      gemm.source, gemm.stream, {axes[0].offset_step, axes[1].offset_step, axes[2].offset_step});
  if (!windows) return too_wide;
  const int64_t granule = granule_of(task.type());
  const int64_t terms = task.taps() * round_up(gemm.depth, granule);
  int64_t most_taps = 1;
  for (const sf::PhaseAxis& axis : axes)
    most_taps *= std::ranges::max(axis.taps, {}, &sf::PhaseTaps::count).count;
  auto tiling = choose_tiling(
      steps, task,
      {gemm.stream.pixels(), gemm.columns, ceil_div(terms, gemm.phases), task.groups * gemm.phases,
       gemm.partial_bytes(),
       static_cast<double>(most_taps * gemm.phases) / static_cast<double>(task.taps())},
      variant);
  if (!tiling) return "no tile fits";
  const int64_t staged = staged_bytes(task, *tiling);
  gemm.open_result(steps, gemm.stream,
                   {.tile_columns = tiling->columns,
                    .splits = tiling->splits,
                    .accumulates = true,
                    .elements = staged <= steps.gpu.shared_bytes_per_block});

  sf::TiledPixelArguments a{};
  const auto epilogue = Epilogue::of(steps, gemm, granule);
  if (epilogue) a.epilogue = epilogue->arguments();
  a.problem = gemm.problem;
  a.windows = *windows;
  a.granules = divider(ceil_div(gemm.depth, granule));
  for (std::size_t i = 0; i < max_convolution_axes; ++i) {
    for (const sf::PhaseTaps& taps : axes[i].taps) {
      if (taps.count > 0) a.tap_counts[i][taps.count % 2] = divider(taps.count);
    }
  }
  a.weight_lines = narrowed(task.weights.extents[0] / task.groups);
  a.weight_line_step = static_cast<sf::u32>(task.weights.strides[0] / granule);
  a.weight_tap_step = static_cast<sf::u32>(task.weights.flat_step().value_or(0) / granule);
  a.all_phases = divider(gemm.phases);
  a.jobs = static_cast<sf::u32>(tiling->blocks);
  // As PixelEpilogue::overlaps. A few tiles, or phases of unlike depths, are better dealt out as
  // others end.
  const bool overlaps = !gemm.meets_fillers && !epilogue && gemm.result_has_granules();
  const int64_t resident = steps.gpu.multiprocessors * tiling->resident_blocks();
  if (overlaps && task.units == Units::mma && gemm.phases == 1 && tiling->blocks > 2 * resident)
    tiling->blocks = resident;
  a.writes_elements = gemm.writes_elements;
  a.column_step = narrowed(gemm.written.strides[1]);
  launch(steps, task, *tiling, a,
         {gemm.source.address, task.weights.address, gemm.written.address, gemm.bias()},
         text(", sf::PixelEpilogue<{}, {}, {}, {}>", gemm.meets_fillers, task.accumulate,
              !gemm.result_has_granules(), Epilogue::type_of(epilogue)));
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
  const auto windows = windows_over(
      task.x, stream, {task.axes[0].dilation, task.axes[1].dilation, task.axes[2].dilation});
  if (!windows) return too_wide;
  const int64_t rows = task.taps() * round_up(task.group_channels, granule);
  const int64_t bytes = weight_sum_bytes(task);
  const auto tiling = choose_tiling(
      steps, task, {rows, task.group_filters, stream.pixels(), task.groups, bytes}, variant);
  if (!tiling) return "no tile fits";
  partials = {steps.allocate(tiling->splits * bytes), sum_type(task.type()), tiling->splits,
              task.meets_fillers};

  sf::TiledWgradArguments a{};
  a.stream = stream.arguments();
  a.windows = *windows;
  a.y_layout = layout_of(task.y);
  a.granules = divider(ceil_div(task.group_channels, granule));
  for (std::size_t i = 0; i < task.axes.size(); ++i) a.window[i] = divider(task.axes[i].window);
  a.row_tiles = divider(ceil_div(rows, tiling->rows));
  a.column_tiles = divider(ceil_div(task.group_filters, tiling->columns));
  a.groups = narrowed(task.groups);
  a.rows = narrowed(rows);
  a.pixels = narrowed(stream.pixels());
  a.tile_steps = divider(tiling->tile_steps);
  a.block_steps = divider(tiling->block_steps);
  a.interleaved =
      divider(tiling->tile_steps == tiling->splits * tiling->block_steps ? tiling->tiles : 1);
  a.all_steps = narrowed(tiling->tiles * tiling->tile_steps);
  a.splits = narrowed(tiling->splits);
  a.group_channels = narrowed(task.group_channels);
  a.group_filters = narrowed(task.group_filters);
  launch(steps, task, *tiling, a, {task.x.address, task.y.address, partials.address});
  return {};
}

}  // namespace sailfin::impl::gpu
