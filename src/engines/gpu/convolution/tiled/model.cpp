#include "engines/gpu/convolution/tiled/model.hpp"

#include <algorithm>
#include <limits>

#include "engines/gpu/convolution/gemm.hpp"
#include "engines/gpu/kernels/convolution/tiled/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Every tile that suits so many columns.
InlineVector<Tiling, 7> tiles_for(const GpuInfo& gpu, const ConvTask& task, int64_t columns) {
  // Registers hold half as many sums in f64.
  const bool roomy = task.type() != DType::f64;
  if (columns <= 16) return {{roomy ? 256 : 128, 16}, {64, 16}};
  // RDNA's compiler runs out of them for the taller one's loads.
  const int64_t rows_of_32 = roomy && !gpu.is_amd() ? 256 : 128;
  if (columns <= 32) return {{rows_of_32, 32}, {64, 32}};
  InlineVector<Tiling, 7> tiles{{64, 64}};
  if (round_up(columns, 32) % 64 != 0) tiles.push_back({rows_of_32, 32});
  if (roomy) tiles.push_back({128, 64});
  // AMD's compiler runs out of registers for 128 sums.
  if (!roomy || gpu.is_amd()) return tiles;
  tiles.push_back({256, 64});
  if (columns > 64) tiles.push_back({128, 128});
  if (columns > 128 && task.units == Units::mma) tiles.push_back({128, 256});
  if (columns > 64 && task.units == Units::mma) tiles.push_back({256, 128});
  return tiles;
}

/// Steps are whole lines of the caches if that leaves room for as many blocks.
void fit_stages(const GpuInfo& gpu, const ConvTask& task, const GemmSizes& gemm, Tiling& t) {
  constexpr int64_t reserved_bytes = 1024;
  const int64_t room = gpu.shared_bytes_per_multiprocessor / t.resident_blocks() - reserved_bytes;
  // Tensor cores finish a step sooner than memory answers.
  const int64_t fewest = task.units == Units::mma ? 3 : 2;
  // Wgrad's depth changes with the batch, and must not change its kernel.
  const int64_t depth_bytes =
      task.is(ConvDirection::wgrad) ? 1 << 20 : gemm.depth * size_of(task.type());
  const bool wide = fewest * (t.rows + t.columns) * 128 <= room && t.rows <= t.threads() &&
                    8 * round_up(depth_bytes, 128) <= 9 * round_up(depth_bytes, 64);
  t.step_bytes = wide ? 128 : 64;
  t.stages = std::min(std::clamp(room / ((t.rows + t.columns) * t.step_bytes), fewest, fewest + 1),
                      ceil_div(depth_bytes, t.step_bytes) + 1);
}

/// With stream-K, blocks read different pixels at a time, so they share only what stays in L2.
double missed_cycles(const Steps& steps, const ConvTask& task, const Tiling& t) {
  const GpuInfo& gpu = steps.gpu;
  const bool is_small = gpu.is_amd() || gpu.architecture == "sm_75" || gpu.architecture == "sm_86";
  const double cached = (is_small ? 64e3 : 200e3) * gpu.multiprocessors;
  return steps.memory_cycles(t.tiles * t.tile_steps * (t.rows + t.columns) * t.step_bytes) *
         (1 - cached / static_cast<double>(task.moved_bytes()));
}

/// With one multiprocessor to itself.
double step_cycles(const GpuRates& rates, const ConvTask& task, const Tiling& t) {
  const auto sums = static_cast<double>(t.rows * t.columns * t.step_bytes);
  const auto copied = static_cast<double>((t.rows + t.columns) * t.step_bytes);
  if (task.units == Units::scalar) {
    const double products = task.type() == DType::f64 ? rates.f64_products : rates.f32_products;
    return 1.2 * sums / static_cast<double>(size_of(task.type())) / products + copied / 64 + 100;
  }
  // On Hopper, mma.sync reaches under two thirds of the peak.
  const double multiplying = sums / 2 / std::min(rates.matrix_products, 1300.0);
  const int64_t across = sf::mma_warps_across(narrowed(t.rows), narrowed(t.columns));
  const int64_t read = (t.rows * across + t.columns * t.threads() / 32 / across) * t.step_bytes;
  const double sharing = (copied + static_cast<double>(read)) / 128;
  // L2 is slower with half lines.
  const double fetching = copied / (t.step_bytes == 128 ? 32 : 27);
  return std::max(std::max(multiplying, sharing) + 0.2 * std::min(multiplying, sharing) + 40,
                  fetching);
}

double busy_cycles(const Steps& steps, const ConvTask& task, const GemmSizes& gemm,
                   const Tiling& t) {
  const int64_t turns = ceil_div(t.blocks, steps.gpu.multiprocessors);
  const int64_t resident = t.resident_blocks();
  const double each = static_cast<double>(t.block_steps) * step_cycles(steps.rates, task, t);
  // A tile's first loads and its stores. With stream-K, a block takes parts of several.
  const int64_t parts =
      t.tile_steps % t.block_steps == 0 ? 1 : 1 + ceil_div(t.block_steps, t.tile_steps);
  const double ends =
      static_cast<double>(parts) * (2500 + static_cast<double>(t.rows * t.columns) / 4);
  const int64_t rounds = ceil_div(turns, resident);
  // Without its neighbours, a block hides less of its latency.
  const double blocks =
      static_cast<double>(turns) + static_cast<double>(rounds * resident - turns) / 4;
  // A step takes no less than its share of memory's latency, and the deepest phase ends last.
  const double waiting =
      (static_cast<double>(rounds) + gemm.deepest - 1) * static_cast<double>(t.block_steps) * 600;
  return std::max(blocks * each, waiting) + static_cast<double>(rounds) * ends;
}

/// What a tile takes for each byte of K and row, at any batch: only wgrad's rows are fixed.
double steady_cycles(const Steps& steps, const ConvTask& task, const GemmSizes& gemm,
                     const Tiling& t) {
  const int64_t rows = task.is(ConvDirection::wgrad) ? round_up(gemm.rows, t.rows) : 1;
  return step_cycles(steps.rates, task, t) *
         static_cast<double>(rows * ceil_div(gemm.columns, t.columns)) /
         static_cast<double>(t.rows * t.step_bytes);
}

/// Each tile that a layer takes at some size is a compile. So unless one is asked for, it has only
/// the smallest, the fastest, and past 64 columns the fastest of those with fewer sums.
InlineVector<Tiling, 7> tiles_to_try(Steps& steps, const ConvTask& task, const GemmSizes& gemm,
                                     std::string_view variant) {
  InlineVector<Tiling, 7> tiles;
  for (Tiling t : tiles_for(steps.gpu, task, gemm.columns)) {
    fit_stages(steps.gpu, task, gemm, t);
    t.tiles = ceil_div(gemm.rows, t.rows) * ceil_div(gemm.columns, t.columns) * gemm.copies;
    if (t.shared_bytes() <= steps.gpu.shared_bytes_per_block && t.tiles <= max_blocks &&
        steps.considers(t.name(), variant)) {
      tiles.push_back(t);
    }
  }
  if (!variant.empty() || tiles.size() <= 2) return tiles;
  InlineVector<Tiling, 7> few{tiles[0]};
  std::ranges::stable_sort(tiles, {},
                           [&](const Tiling& t) { return steady_cycles(steps, task, gemm, t); });
  for (const Tiling& t : tiles) {
    if (few.size() == 1 || (few.size() == 2 && gemm.columns > 64 &&
                            t.rows * t.columns < few[1].rows * few[1].columns)) {
      few.push_back(t);
    }
  }
  return few;
}

}  // namespace

int64_t Tiling::threads() const { return sf::tiled_threads(narrowed(rows), narrowed(columns)); }

int64_t Tiling::resident_blocks() const {
  return sf::tiled_resident_blocks(narrowed(rows), narrowed(columns));
}

std::optional<Tiling> choose_tiling(Steps& steps, const ConvTask& task, const GemmSizes& gemm,
                                    std::string_view variant) {
  std::optional<Tiling> best;
  double least = std::numeric_limits<double>::infinity();
  const bool wgrad = task.is(ConvDirection::wgrad);
  const auto consider = [&](Tiling t) {
    t.cycles = busy_cycles(steps, task, gemm, t);
    if (t.blocks != t.tiles * t.splits)
      t.cycles = std::max(t.cycles, missed_cycles(steps, task, t));
    const double cycles =
        t.cycles + (t.splits > 1 || wgrad ? summing_cycles(t.splits * gemm.partial_bytes) : 0);
    // Wgrad numbers the steps of all its tiles.
    if (cycles >= least || (wgrad && t.tiles * t.tile_steps > INT32_MAX / 2)) return;
    least = cycles;
    best = t;
  };
  for (Tiling t : tiles_to_try(steps, task, gemm, variant)) {
    const int64_t all_steps = ceil_div(gemm.depth * size_of(task.type()), t.step_bytes);
    const int64_t most_splits =
        std::max<int64_t>(std::min(all_steps / 2, most_partial_bytes / gemm.partial_bytes), 1);
    for (const int64_t halves : {0, 1, 2, 4, 6, 8, 12, 16}) {
      const int64_t splits = steps.gpu.multiprocessors * halves / 2 / t.tiles;
      t.block_steps = ceil_div(all_steps, std::clamp<int64_t>(splits, 1, most_splits));
      t.splits = ceil_div(all_steps, t.block_steps);
      t.tile_steps = t.splits * t.block_steps;
      t.blocks = t.tiles * t.splits;
      consider(t);
    }
    if (!wgrad) continue;
    t.tile_steps = all_steps;
    t.block_steps = ceil_div(t.tiles * all_steps, steps.gpu.multiprocessors * t.resident_blocks());
    t.splits = 1 + ceil_div(all_steps - 1, t.block_steps);
    t.blocks = ceil_div(t.tiles * all_steps, t.block_steps);
    if (t.splits <= most_splits) consider(t);
  }
  if (best) {
    const double memory = 1.1 * steps.memory_cycles(task.moved_bytes());
    best->cycles = std::max(best->cycles, memory) + 0.15 * std::min(best->cycles, memory);
  }
  return best;
}

}  // namespace sailfin::impl::gpu
