// Launches for kernels/pooling/bands.cu.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engines/gpu/pooling/cost.hpp"
#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/staged_part.hpp"

namespace sailfin::impl::gpu {
namespace {

/// The kernels are unrolled, and sliding ones serve small windows.
constexpr int64_t longest_window = 32;
constexpr int64_t fewest_taps = 25;
/// A forward pass numbers a band's taps in 16 bits.
constexpr int64_t most_tap_number = 1 << 15;
/// The backward pass reads a whole run past a row's end, and keeps a spare sum before its scratch.
constexpr int64_t margin_bytes = (longest_window + 4) * 4;

/// How many turns shared memory takes to serve a warp whose lanes read these bytes.
double bank_turns(const auto& byte_of_lane) {
  constexpr std::size_t banks = 32;
  std::array<int, banks> words{};
  for (int64_t lane = 0; lane < int64_t{banks}; ++lane)
    ++words.at(static_cast<std::size_t>(byte_of_lane(lane) / 4) % banks);
  return std::ranges::max(words);
}

/// Blocks that each take so many rows of results, of so many planes.
class Bands {
 public:
  Bands(const PoolTask& task, const GpuInfo& gpu, int64_t planes, int64_t rows)
      : task_{task}, gpu_{gpu}, planes_{planes}, result_rows_{rows} {
    const WindowAxis& down = task.axes[0];
    source_rows_ = std::min(rows + down.window - 1, task.is_backward ? down.output : down.input);
    runs_across_ = ceil_div(task.axes[1].output, run(1));
    runs_down_ = task.is_backward ? std::max<int64_t>(ceil_div(source_rows_, down.window + 1), 1)
                                  : ceil_div(rows, run(0));
    scratch_offset_ = part().lay_out(task, nullptr, 1) + margin_bytes;
    const int64_t cell_bytes = task.slots[sf::side_slot] ? 8 : 4;
    shared_bytes_ =
        scratch_offset_ + (task.is_backward
                               ? round_up(planes * rows * task.axes[1].input * 4, int64_t{16})
                               : row_runs() * run(1) * cell_bytes);
    if (shared_bytes_ > std::min(gpu.shared_bytes_per_multiprocessor, gpu.shared_bytes_per_block))
      return;
    task.is_backward ? model_backward() : model_forward();
  }

  static int64_t lanes(const PoolTask& task, const GpuInfo& gpu) {
    return !task.is_backward && task.selects_pairs(gpu) ? 2 : 1;
  }

  [[nodiscard]] double microseconds() const { return microseconds_; }
  [[nodiscard]] LaunchShape shape() const {
    return launch_shape(blocks(), threads_, shared_bytes_);
  }

  [[nodiscard]] sf::PoolBandArguments arguments() const {
    sf::PoolBandArguments arguments{.staged = {},
                                    .bands = divider(bands()),
                                    .source_rows = divider(source_rows_),
                                    .runs_across = divider(runs_across_),
                                    .runs_down = divider(runs_down_),
                                    .planes = divider(planes_),
                                    .result_rows = static_cast<int>(result_rows_),
                                    .run_rows = static_cast<int>(run_rows()),
                                    .scratch_offset = static_cast<int>(scratch_offset_)};
    arguments.staged.geometry = task_.geometry(1);
    part().lay_out(task_, &arguments.staged, threads_ / gpu_.lanes);
    return arguments;
  }

 private:
  [[nodiscard]] int64_t run(std::size_t axis) const {
    return sf::band_run(static_cast<int>(task_.axes[axis].window), task_.is_backward);
  }
  [[nodiscard]] int64_t run_rows() const {
    return std::max(ceil_div(source_rows_, runs_down_),
                    std::min(task_.axes[0].window, source_rows_));
  }
  [[nodiscard]] int64_t groups() const { return planes_ / lanes(task_, gpu_); }
  [[nodiscard]] int64_t row_runs() const { return groups() * source_rows_ * runs_across_; }
  [[nodiscard]] int64_t bands() const {
    return ceil_div(task_.is_backward ? task_.axes[0].input : task_.axes[0].output, result_rows_);
  }
  [[nodiscard]] int64_t blocks() const { return ceil_div(task_.planes(), planes_) * bands(); }
  [[nodiscard]] double warps(int64_t threads) const {
    return static_cast<double>(ceil_div(threads, int64_t{gpu_.lanes}));
  }

  [[nodiscard]] StagedPart part() const {
    return {.sources = {planes_, source_rows_, StagedPart::whole},
            .results = {planes_, result_rows_, StagedPart::whole},
            .run_index = bands() > 1 ? 1U : 0U,
            .results_overwrite_sources = true};
  }

  /// Takes so many threads if that is quicker. `work` counts a block's instructions by the warp.
  void consider(int64_t threads, double work, double cycles) {
    constexpr double warp_setup = 350;
    constexpr double copy_cycles = 4000;
    constexpr int64_t most_threads = 768;
    const double instructions =
        (work + warp_setup * warps(threads)) * static_cast<double>(gpu_.lanes * blocks());
    const auto resident = static_cast<double>(
        std::clamp<int64_t>(gpu_.shared_bytes_per_multiprocessor / (shared_bytes_ + 1024), 1,
                            std::min<int64_t>(most_threads / threads, 32)));
    const double rounds = static_cast<double>(blocks()) / resident / gpu_.multiprocessors;
    // Only other blocks can work while one copies. The last factor is fitted to an H200.
    const double time = PoolCost{source_bytes(task_) + result_bytes(task_), instructions,
                                 (copy_cycles + cycles) * std::max(rounds + 0.5, 1.0)}
                            .microseconds(gpu_) *
                        (0.65 + 0.6 / resident);
    if (time < microseconds_) std::tie(microseconds_, threads_) = std::pair{time, threads};
  }

  void model_forward() {
    const WindowAxis& across = task_.axes[1];
    if (source_rows_ * across.window + across.input > most_tap_number) return;
    const double turns = bank_turns([&](int64_t lane) {
      return (lane / runs_across_ * across.input + lane % runs_across_ * run(1)) *
             size_of(task_.type);
    });
    const auto each_run = [&](std::size_t axis, double load, double store) {
      const auto length = static_cast<double>(run(axis));
      const double taps = static_cast<double>(task_.axes[axis].window) + length - 1;
      return 30 + (load + 4) * taps + (store + 4) * length;
    };
    const double along_row =
        each_run(1, 3 + static_cast<double>(lanes(task_, gpu_)) * (1 + turns), 1);
    const double along_column = each_run(0, 3, task_.slots[sf::side_slot] ? 14 : 6);
    const int64_t column_runs = groups() * runs_down_ * across.output;
    for (int64_t threads = gpu_.lanes; threads <= sf::pool_max_threads; threads += gpu_.lanes) {
      const auto rounds = [&](int64_t runs) {
        return static_cast<double>(ceil_div(runs, threads));
      };
      consider(threads, warps(row_runs()) * along_row + warps(column_runs) * along_column,
               2.5 * (rounds(row_runs()) * along_row + rounds(column_runs) * along_column));
    }
  }

  void model_backward() {
    const int64_t patches = planes_ * runs_across_ * runs_down_;
    if (patches > sf::pool_max_threads) return;
    const int64_t width = task_.axes[1].output;
    const double turns = bank_turns([&](int64_t lane) {
      const int64_t patch = lane / planes_;
      const int64_t row = lane % planes_ * source_rows_ + patch / runs_across_ * run_rows();
      return (row * width + patch % runs_across_ * run(1)) * size_of(task_.type);
    });
    const auto steps = static_cast<double>(run_rows() * run(1));
    const double each = steps * (22 + 3 * turns);
    const double rounding = 6 * warps(planes_ * result_rows_ * task_.axes[1].input);
    const int64_t threads = round_up(patches, int64_t{gpu_.lanes});
    consider(threads, warps(threads) * each + rounding,
             2 * (each + rounding / warps(threads)) + 35 * steps);
  }

  const PoolTask& task_;
  const GpuInfo& gpu_;
  int64_t planes_;
  int64_t result_rows_;
  int64_t source_rows_;
  int64_t runs_across_;
  int64_t runs_down_;
  int64_t scratch_offset_;
  int64_t shared_bytes_;
  int64_t threads_ = 0;
  double microseconds_ = std::numeric_limits<double>::infinity();
};

std::string_view why_not_bands(const PoolTask& task, const GpuInfo& gpu) {
  if (task.mode != PoolMode::max) return "the pooling is not max";
  if (size_of(task.type) != 2 && task.type != DType::f32) return "the type is not f16, bf16 or f32";
  if (task.rank() != 2) return "there are not two spatial axes";
  for (const WindowAxis& axis : task.axes) {
    if (axis.adaptive || axis.stride != 1 || axis.dilation != 1)
      return "the windows are adaptive, strided or dilated";
    if (axis.window > longest_window) return "the window is too large";
    if (axis.has_empty_window()) return "a window holds only padding";
  }
  if (task.window_taps() < fewest_taps) return "the window is small";
  if (!task.is_channels_first()) return "a tensor is not packed channels-first";
  if (task.searches() || !task.slots[sf::result_slot]) return "it has no indices to read, or no y";
  if (task.slots[sf::side_slot] && task.side_type() != kernel_type(DType::u8))
    return "the indices are not bytes";
  const auto extent = [&](std::size_t i) {
    return std::max(task.axes[i].input, task.axes[i].output);
  };
  if (!task.has_small_geometry() || task.planes() > INT32_MAX / 2 / extent(0) ||
      extent(0) * extent(1) > INT32_MAX / 8)
    return "a plane, or their number, needs 64-bit indices";
  return task.axes[1].input > gpu.shared_bytes_per_block ? "a row is too long" : "";
}

}  // namespace

PoolWay pool_bands(PoolTask task, const GpuInfo& gpu) {
  if (const auto why = why_not_bands(task, gpu); !why.empty()) return no_way(why);
  const int64_t lanes = Bands::lanes(task, gpu);
  const int64_t rows = task.is_backward ? task.axes[0].input : task.axes[0].output;
  std::optional<Bands> best;
  const auto consider = [&](int64_t planes, int64_t height) {
    const Bands bands{task, gpu, planes, height};
    if (!best || bands.microseconds() < best->microseconds()) best.emplace(bands);
    return std::isfinite(bands.microseconds());
  };
  // Whole planes, or else equal bands of one.
  for (int64_t groups = 1; consider(groups * lanes, rows) && groups * lanes < task.planes();)
    groups += 1 + groups / 16;
  for (int64_t most = std::min(rows - 1, gpu.shared_bytes_per_block / 4 / task.axes[1].input);
       most > 0;) {
    const int64_t height = ceil_div(rows, ceil_div(rows, most));
    consider(lanes, height);
    most = height * 7 / 8;
  }
  if (!std::isfinite(best->microseconds())) return no_way("no band fits in shared memory");

  const std::string window = text("{}, {}", task.axes[0].window, task.axes[1].window);
  const std::string_view type = kernel_type(task.type);
  Recipe recipe;
  recipe.launches.push_back(
      {"pooling/bands.cu",
       task.is_backward
           ? text("sf::pool_bands_backward<{}, {}>", type, window)
           : text("sf::pool_bands<{}, {}, {}, {}>", type, task.side_type(), window, lanes),
       best->shape(), argument_bytes(best->arguments()), task.addresses()});
  return {std::move(recipe), best->microseconds()};
}

}  // namespace sailfin::impl::gpu
