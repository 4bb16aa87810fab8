#include "engines/gpu/convolution/hopper/wgrad_choice.hpp"

#include <algorithm>

namespace sailfin::impl::gpu {
namespace {

/// About what every launch takes.
constexpr double starting_cycles = 3600;

class WgradModel {
 public:
  WgradModel(const Steps& steps, const ConvTask& task)
      : steps_{steps},
        gpu_{steps.gpu},
        task_{task},
        partial_bytes_{weight_sum_bytes(task)},
        memory_{steps.memory_cycles(task.moved_bytes())} {
    const Stream windows = Stream::of_windows(task);
    const WindowAxis& row = task.axes[2];
    add_streams(task.planar ? in_whole_slabs(windows) : windows, 1);
    if (row.stride == 1 && row.window > 1 && row.span() <= sf::slab_lines)
      add_streams(windows.with_halo(), row.window);
  }

  /// Returns whether there is any way to run that.
  bool consider(const Tile& tile, Teamwork teamwork) {
    has_any_ = false;
    for (WgradChoice c : loads_) {
      c.tile = tile;
      c.teamwork = teamwork;
      if (!cut(c)) continue;
      if (teamwork == Teamwork::none) consider_copies(c);
      if (teamwork == Teamwork::multicast) consider_sharing(c);
      if (teamwork == Teamwork::split) consider_splitting(c);
    }
    return has_any_;
  }

  std::optional<WgradChoice> best;

 private:
  /// Short lines waste less of a slab if the channels end in one.
  void add_streams(const Stream& stream, int64_t shifts) {
    if (!fits_im2col(stream, task_.x) || !fits_im2col(over_y(stream), task_.y)) return;
    const int64_t channels = task_.group_channels;
    for (const int64_t width : {sf::line_halves, sf::line_halves / 2}) {
      const bool is_short = width < sf::line_halves;
      if (is_short &&
          (task_.planar || channels > 160 || round_up(channels, width) % sf::line_halves == 0))
        continue;
      WgradChoice c{.stream = stream, .x_line = 2 * width, .shifts = shifts};
      if (shifts > 1) c.block_lines += task_.axes[2].span() - 1;
      c.chunks = ceil_div(channels, width);
      c.blocks = task_.taps() / shifts * c.chunks;
      loads_.push_back(c);
    }
  }

  /// Into tiles and slots. Returns whether that is possible.
  bool cut(WgradChoice& c) const {
    const int64_t slabs = c.tile.warpgroups * c.tile.slabs;
    const int64_t units = slabs * sf::line_bytes / c.x_line;
    if (units % c.shifts != 0) return false;
    if (c.tile.columns <= sf::line_halves / 2 && !task_.planar) c.y_line /= 2;
    c.tile_blocks = units / c.shifts;
    c.row_tiles = ceil_div(c.blocks, c.tile_blocks);
    c.column_tiles = ceil_div(task_.group_filters, c.tile.columns);
    c.slot_bytes = c.tile.column_blocks() * sf::slab_lines * c.y_line +
                   c.tile_blocks * round_up(c.block_lines * c.x_line, 1024);
    const int64_t room = gpu_.shared_bytes_per_block - sf::hopper_header_bytes;
    c.slots = std::min<int64_t>(room / c.slot_bytes, sf::most_stages);
    return c.slots >= 3 && staged_bytes(c.tile) <= room;
  }

  static int64_t staged_bytes(const Tile& tile) {
    return tile.warpgroups * tile.slabs * tile.columns * sf::staged_sums_pitch * 4;
  }

  [[nodiscard]] int64_t tiles_of(const WgradChoice& c) const {
    return c.row_tiles * c.column_tiles * task_.groups;
  }

  /// Those that one step loads.
  static int64_t x_lines(const WgradChoice& c) {
    return std::min(c.tile_blocks, c.blocks) * c.block_lines;
  }
  static int64_t y_lines(const WgradChoice& c) { return c.tile.column_blocks() * sf::slab_lines; }

  [[nodiscard]] double step_cycles(const WgradChoice& c) const {
    const auto requests = [&](const Operand& tensor, int64_t channels, int64_t line,
                              int64_t sharers) {
      // TMA is slow to fill lines with zeros.
      const double filling = 2 * tensor.extents[1] < line ? 1 : 0;
      return (task_.planar ? 1 : requests_for_line(tensor, channels, line) + filling) *
             (sharers > 1 ? 0.89 : 1);
    };
    const double x = requests(task_.x, task_.group_channels, c.x_line, c.cluster_columns) *
                     static_cast<double>(x_lines(c));
    const double y = requests(task_.y, task_.group_filters, c.y_line, c.cluster_rows) *
                     static_cast<double>(y_lines(c));
    return c.tile.cycles(4, static_cast<double>(c.slot_bytes), 1.5 * (x + y),
                         90 + static_cast<double>(x_lines(c) + y_lines(c)) / 4);
  }

  /// For a block to start, and to store its sums.
  [[nodiscard]] static double end_cycles(const WgradChoice& c) {
    const auto sums = static_cast<double>(c.tile.rows() * c.tile.columns);
    return starting_cycles + sums / 6 + (c.cluster_splits > 1 ? 820 + sums / 7 : 0);
  }

  [[nodiscard]] bool has_lost(double busy) const {
    const double least = busy - starting_cycles;
    return !steps_.lists_variants && (steps_.cannot_win(least) || (best && least >= best->cycles));
  }

  /// With every multiprocessor at work.
  [[nodiscard]] bool has_lost(const WgradChoice& c, double step) const {
    const double steps = static_cast<double>(tiles_of(c)) * static_cast<double>(c.steps());
    const double busy = steps_.shared_out(steps * step) + end_cycles(c);
    const bool needs_copies = !task_.weights_are_packed ||
                              has_lost(static_cast<double>(c.steps()) * step / sf::most_cluster);
    return has_lost(busy) || has_lost(overlapped_cycles(steps_, busy, 0, memory_) +
                                      (needs_copies ? summing_cycles(0) : 0));
  }

  void offer(const WgradChoice& shape, double step, int64_t split_steps, int64_t turns) {
    const double busy =
        static_cast<double>(turns) * (static_cast<double>(split_steps) * step + end_cycles(shape));
    has_any_ = true;
    if (has_lost(busy)) return;
    WgradChoice c = shape;
    c.split_steps = split_steps;
    c.copies = ceil_div(c.steps(), split_steps * c.cluster_splits);
    if (c.copies > 1 && c.copies * partial_bytes_ > most_partial_bytes) return;
    // A short block leaves room for another.
    const int64_t half =
        (gpu_.shared_bytes_per_block / 2 - 1024 - sf::hopper_header_bytes) / c.slot_bytes;
    if (c.tile.is_light() && split_steps <= 16 && half >= 4) c.slots = half;
    c.shared_bytes =
        sf::hopper_header_bytes + std::max(c.slots * c.slot_bytes, staged_bytes(c.tile));

    const int64_t blocks = tiles_of(c) * c.copies * c.cluster_splits;
    const int64_t step_bytes =
        x_lines(c) * c.x_line / c.cluster_columns + y_lines(c) * c.y_line / c.cluster_rows;
    const double cached =
        static_cast<double>(tiles_of(c)) * static_cast<double>(c.steps() * step_bytes);
    c.cycles = overlapped_cycles(steps_, busy, cached, memory_) - starting_cycles +
               (c.cluster() > 1 ? 290 : 0);
    // The kernel that adds up copies is light, and needs only a few free multiprocessors.
    c.cycles += c.is_direct(task_)
                    ? crowding_cycles(gpu_, blocks, c.shared_bytes)
                    : summing_cycles(c.copies * partial_bytes_) +
                          (6 * blocks > int64_t{5} * gpu_.multiprocessors ? 1900 : 0);
    if (!best || c.cycles < best->cycles) best = c;
  }

  /// The most copies that fit each number of waves, and a few fewer.
  void consider_copies(const WgradChoice& c) {
    const int64_t processors = resident_blocks(gpu_, c.cluster());
    const int64_t tiles = tiles_of(c);
    const int64_t steps = c.steps();
    if (processors == 0) return;
    const int64_t most = std::clamp<int64_t>(most_partial_bytes / partial_bytes_, 1, steps);
    const double step = step_cycles(c);
    if (has_lost(c, step)) return;
    int64_t last = 0;
    for (const int64_t quarters : {4, 3, 2, 0, 8, 12, 16}) {
      if (quarters > 4 && 8 * tiles <= processors) break;
      const int64_t copies = std::clamp<int64_t>(processors * quarters / 4 / tiles, 1, most);
      if (std::exchange(last, copies) != copies)
        offer(c, step, ceil_div(steps, copies), ceil_div(tiles * copies, processors));
    }
    // Multiprocessors that one wave leaves idle can take a short last split of several tiles each.
    if (const int64_t idle = processors % tiles; idle > 0 && tiles < processors) {
      const int64_t turns = ceil_div(tiles, idle);
      const auto overhead = static_cast<int64_t>(end_cycles(c) / step) + 1;
      offer(c, step,
            ceil_div(turns * steps + (turns - 1) * overhead, turns * (processors / tiles) + 1), 1);
    }
  }

  void consider_sharing(const WgradChoice& c) {
    for (const auto axis : {&WgradChoice::cluster_rows, &WgradChoice::cluster_columns}) {
      WgradChoice pair = c;
      pair.*axis = 2;
      if (c.row_tiles % pair.cluster_rows == 0 && c.column_tiles % pair.cluster_columns == 0)
        consider_copies(pair);
    }
  }

  void consider_splitting(WgradChoice c) {
    if (2 * tiles_of(c) > gpu_.multiprocessors) return;
    const double step = step_cycles(c);
    if (has_lost(c, step)) return;
    for (const int64_t blocks : {2, 3, 4, 6, 8}) {
      c.cluster_splits = blocks;
      const int64_t copies = resident_blocks(gpu_, blocks) / (tiles_of(c) * blocks);
      if (copies == 0 || blocks > c.steps()) break;
      offer(c, step, ceil_div(c.steps(), blocks), 1);
      if (copies > 1 && blocks == 2) offer(c, step, ceil_div(c.steps(), blocks * copies), 1);
    }
  }

  const Steps& steps_;
  const GpuInfo& gpu_;
  const ConvTask& task_;
  int64_t partial_bytes_;
  double memory_;
  InlineVector<WgradChoice, 4> loads_;  ///< The ways to load x.
  bool has_any_ = false;
};

}  // namespace

Stream over_y(Stream stream) {
  for (StreamAxis& axis : stream.axes) axis = {axis.extent};
  return stream;
}

std::optional<WgradChoice> choose_for_wgrad(Steps& steps, const ConvTask& task,
                                            std::string_view variant) {
  WgradModel model{steps, task};
  const Tiles tiles = tiles_for(task, task.group_filters);
  for (const Teamwork teamwork : {Teamwork::none, Teamwork::multicast, Teamwork::split}) {
    for (const Tile& tile : tiles) {
      if (!is_wanted(tile, teamwork, variant)) continue;
      if (model.consider(tile, teamwork))
        steps.note_variant([&] { return variant_name(tile, teamwork); });
    }
  }
  if (!model.best) return std::nullopt;
  const WgradChoice& c = *model.best;
  steps.cycles +=
      c.cycles - (c.is_direct(task) ? 0 : summing_cycles(c.copies * weight_sum_bytes(task)));
  return c;
}

}  // namespace sailfin::impl::gpu
