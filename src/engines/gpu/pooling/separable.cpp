// Launches for kernels/pooling/separable.cu.
#include <algorithm>
#include <array>
#include <limits>

#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/pooling/tiling.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t part_bytes = 16;
/// Tap numbers run on through a run of windows, and may have to fit 16 bits.
constexpr int64_t most_taps = 1 << 15;

/// The 16-byte parts of a cell. Where the device has pairs, a 16-bit maximum has only one.
int64_t parts_of_cell(const PoolTask& task, const GpuInfo& gpu) {
  return task.selects_pairs(gpu) ? 1 : task.state_bytes(4) * sf::separable_lanes / part_bytes;
}

/// The passes over one tiling, and the blocks that run them.
class Passes {
 public:
  Passes(const Tiling& tiling, const GpuInfo& gpu) : tiling_{tiling}, gpu_{gpu} {
    const PoolTask& task = *tiling_.task;
    const std::size_t last = task.rank() - 1;
    // Neighbouring threads take neighbouring rows, which an odd length puts in different banks.
    const int64_t odd = last > 0 && is_pooled(last) ? 1 : 0;
    tiling_.sources[last] |= odd;
    Dims box = tiling_.sources;
    buffer_cells_[0] = cells_in(box);
    std::size_t buffer = 0;
    int64_t inner = 1;
    for (std::size_t axis = last + 1; axis-- > 0; inner *= box[axis]) {
      const WindowAxis& along = task.axes[axis];
      Pass& pass = passes_.at(axis);
      pass = {.inner = inner, .outer = cells_in(box) / box[axis] / inner, .from = buffer};
      if (axis == 0 || is_pooled(axis)) {
        pass.in_runs =
            along.stride == 1 && along.dilation == 1 && along.window >= sf::separable_run;
        pass.tasks = pass.outer * inner *
                     ceil_div(tiling_.results[axis], int64_t{pass.in_runs ? sf::separable_run : 1});
        box[axis] = tiling_.results[axis] | (axis == last ? odd : 0);
        buffer = 1 - buffer;
        if (axis > 0) buffer_cells_.at(buffer) = std::max(buffer_cells_.at(buffer), cells_in(box));
      }
      pass.extent = box[axis];
      pass.to = buffer;
    }
    share_out();
  }

  [[nodiscard]] LaunchShape shape() const {
    return launch_shape(blocks(), threads(), shared_bytes());
  }

  [[nodiscard]] double microseconds() const {
    if (!fits(shared_bytes(), gpu_)) return std::numeric_limits<double>::infinity();
    const PoolTask& task = *tiling_.task;
    const auto rounds = [&](int64_t count) {
      return static_cast<double>(ceil_div(count, int64_t{1} << member_bits_));
    };
    // One thread's instructions.
    const double tap = !task.selects() ? 8 : parts_of_cell(task, gpu_) == 1 ? 14 : 25;
    const double loads = rounds(ceil_div(cells_in(tiling_.sources), int64_t{sf::separable_loads}));
    double each = 120 + loads * (task.is_backward ? 360 : 160);
    for (std::size_t axis = 0; axis < task.rank(); ++axis) {
      const WindowAxis& along = task.axes[axis];
      const Pass& pass = passes_.at(axis);
      const int64_t window = task.is_backward ? ceil_div(along.window, along.stride) : along.window;
      const auto taps = static_cast<double>(std::min(window, tiling_.sources[axis]));
      const double store = axis == 0 ? 30 : 3;
      each +=
          rounds(pass.tasks) * (pass.in_runs ? 100 + tap * (taps + 10) + store * sf::separable_run
                                             : 60 + tap * taps + store);
    }
    return PoolCost{tiling_.bytes(),
                    each * static_cast<double>(blocks() * std::max<int64_t>(threads(), gpu_.lanes)),
                    (3 * each + 700 * loads) * waves(blocks(), threads(), shared_bytes(), gpu_)}
        .microseconds(gpu_);
  }

  [[nodiscard]] sf::PoolSeparableArguments arguments() const {
    const PoolTask& task = *tiling_.task;
    const bool inside = task.has_channels_inside();
    const int64_t cell_bytes = inside ? part_bytes << item_bits_ : part_bytes;
    const auto start = [&](std::size_t buffer) {
      return static_cast<int>(buffer == 0 ? 0 : buffer_cells_[0] * cell_bytes);
    };
    sf::PoolSeparableArguments arguments{};
    arguments.tile = tiling_.arguments(item_bits_, member_bits_);
    arguments.cell_bytes = static_cast<int>(cell_bytes);
    arguments.item_bytes = static_cast<int>(inside ? part_bytes : item_cells() * part_bytes);
    arguments.part_bytes = static_cast<int>(item_cells() * part_bytes << item_bits_);
    int64_t tap_step = 1;
    for (std::size_t axis = task.rank(); axis-- > 0; tap_step *= task.axes[axis].window) {
      const Pass& pass = passes_.at(axis);
      arguments.passes[axis] = {.inner = divider(pass.inner),
                                .outer = divider(pass.outer),
                                .extent = divider(pass.extent),
                                .tasks = static_cast<int>(pass.tasks),
                                .from = start(pass.from),
                                .to = start(pass.to),
                                .tap_step = static_cast<int>(task.selects() ? tap_step : 0),
                                .in_runs = pass.in_runs};
    }
    return arguments;
  }

 private:
  struct Pass {
    int64_t inner = 1;
    int64_t outer = 1;
    int64_t extent = 1;
    int64_t tasks = 0;
    std::size_t from = 0;  ///< One of the two buffers.
    std::size_t to = 0;
    bool in_runs = false;
  };

  [[nodiscard]] bool is_pooled(std::size_t axis) const {
    const WindowAxis& along = tiling_.task->axes[axis];
    return along.window > 1 || along.stride > 1;
  }
  [[nodiscard]] int64_t item_cells() const { return buffer_cells_[0] + buffer_cells_[1]; }
  [[nodiscard]] int64_t threads() const { return int64_t{1} << (item_bits_ + member_bits_); }
  [[nodiscard]] int64_t blocks() const {
    return ceil_div(tiling_.items(), int64_t{1} << item_bits_);
  }
  [[nodiscard]] int64_t shared_bytes() const {
    return item_cells() * part_bytes * parts_of_cell(*tiling_.task, gpu_) << item_bits_;
  }

  /// A member for each task of the shortest pass, and enough items to use whole sectors.
  void share_out() {
    constexpr int64_t sector_bytes = 32;
    constexpr int64_t most_loads = 12;
    const PoolTask& task = *tiling_.task;
    int64_t members = sf::pool_max_threads;
    for (const Pass& pass : passes_)
      members = pass.tasks > 0 ? std::min(members, pass.tasks) : members;
    members = std::max(members, buffer_cells_[0] / most_loads);
    if (task.has_channels_inside()) {
      const int64_t to_fill = sector_bytes / (sf::separable_lanes * size_of(task.type));
      item_bits_ = bits_below(std::min(to_fill, tiling_.groups()));
    }
    member_bits_ =
        std::min(bits_below(2 * members - 1), bits_below(sf::pool_max_threads) - item_bits_);
    item_bits_ = std::max(item_bits_, bits_below(gpu_.lanes) - member_bits_);
  }

  Tiling tiling_;
  const GpuInfo& gpu_;
  std::array<Pass, sf::pool_max_tiled_axes> passes_{};
  std::array<int64_t, 2> buffer_cells_{};
  int item_bits_ = 0;
  int member_bits_ = 0;
};

std::string_view why_not_separable(const PoolTask& task) {
  if (task.mode == PoolMode::lp) return "the pooling is Lp";
  if (task.is_backward && task.selects()) return "max backward is not separable";
  if (task.selects() && task.window_taps() >= most_taps) return "the window is too large";
  double overlap = 1;
  for (const WindowAxis& axis : task.axes) {
    overlap *= static_cast<double>(std::min(ceil_div(axis.window, axis.stride), axis.output));
    if (axis.has_empty_window()) return "a window holds only padding";
    if (task.is_backward && axis.dilation > 1) return "the window is dilated";
  }
  return overlap < 4 ? "the windows overlap little" : "";
}

}  // namespace

PoolWay pool_separable(PoolTask task, const GpuInfo& gpu) {
  if (const auto why = prepare_tiling(task); !why.empty()) return no_way(why);
  if (const auto why = why_not_separable(task); !why.empty()) return no_way(why);
  const auto tiling =
      quickest_tiling(task, sf::separable_lanes, gpu.shared_bytes_per_block / (4 * part_bytes),
                      [&](const Tiling& each) { return Passes{each, gpu}.microseconds(); });
  if (!tiling) return no_way("a window does not fit in shared memory");

  const Passes passes{*tiling, gpu};
  Recipe recipe;
  recipe.launches.push_back(
      {"pooling/separable.cu",
       text("sf::pool_separable<{}, {}, {}, {}, {}, {}, {}>", task.reducer("int"), task.side_type(),
            task.rank(), task.is_backward, task.slots[sf::result_slot].has_value(),
            tiling->is_packed(), parts_of_cell(task, gpu)),
       passes.shape(), argument_bytes(passes.arguments()), task.addresses()});
  return {std::move(recipe), passes.microseconds()};
}

}  // namespace sailfin::impl::gpu
