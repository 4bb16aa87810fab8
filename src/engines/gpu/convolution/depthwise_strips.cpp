#include "engines/gpu/convolution/depthwise_strips.hpp"

#include <algorithm>
#include <limits>

namespace sailfin::impl::gpu {
namespace {

/// What a strip costs to start, in steps.
constexpr int64_t start_cost = 3;
/// A team lies within one warp.
constexpr int most_team_bits = 5;
constexpr int64_t chunk_bytes = 16;

/// Elements between the images of a stage. Modulo 16 bytes it is the tensor's own step, and a
/// quarter of the banks lie between the members of a team.
int64_t staged_step(const Operand& tensor, int64_t channels) {
  constexpr int64_t all_banks = 128;
  constexpr int64_t quarter = all_banks / 4;
  const int64_t size = size_of(tensor.type);
  const int64_t bytes =
      round_up((channels * tensor.plane() * size) + all_banks - quarter, all_banks) - all_banks +
      quarter;
  return (bytes + (tensor.strides[0] * size & (chunk_bytes - 1))) / size;
}

int64_t staged_bytes(const Operand& tensor, int64_t channels, int64_t images) {
  return round_up(images * staged_step(tensor, channels) * size_of(tensor.type), chunk_bytes) +
         chunk_bytes;
}

int64_t staged_bytes(const ConvTask& task, int team_bits, int64_t images) {
  const int64_t channels = sf::depthwise_threads >> team_bits;
  return staged_bytes(task.x, channels, images) + staged_bytes(task.y, channels, images);
}

class Cutter {
 public:
  Cutter(const GpuInfo& gpu, const ConvTask& task, const DepthwiseShape& shape,
         const DepthwiseWalk& walk)
      : gpu_{gpu},
        rates_{rates_of(gpu)},
        task_{task},
        shape_{shape},
        walk_{walk},
        steps_{steps_along(walk.down, true)},
        repeated_{(walk.down.window - 1) / walk.down.stride} {
    const sf::DepthwiseImage window = walk.image_of(task.unflipped_weights());
    a_.x_image = walk.image_of(task.x);
    a_.y_image = walk.image_of(task.y);
    a_.weight_steps[0] = narrowed(window.image_step);
    a_.weight_steps[1] = window.row_step;
    a_.weight_steps[2] = window.column_step;
    a_.bias_step = task.bias ? narrowed(task.bias->strides[1]) : 0;
    a_.pad_top = narrowed(walk.down.pad_before);
    a_.pad_left = narrowed(walk.across.pad_before);
    a_.packs = divider(task.groups / shape.lanes);
    a_.column_strips =
        divider(ceil_div(steps_along(walk.across, !shape.reads_runs()), shape.columns));
  }

  /// Chooses the rows of a strip and the channels of a block, and for wgrad how many blocks share
  /// those. If one does, it needs no second launch.
  DepthwiseStrips cut_pixels() {
    Blocks best;
    const auto consider = [&](const Blocks& blocks) {
      best = blocks.cost < best.cost ? blocks : best;
    };
    for (const int64_t packs : block_widths()) {
      const int64_t wave =
          gpu_.multiprocessors * resident_blocks() / ceil_div(a_.packs.value, packs);
      for (int64_t pieces = 1; pieces <= steps_; pieces += 1 + pieces / 4) {
        const int64_t rows = ceil_div(steps_, pieces);
        if (!is_wgrad()) {
          consider(blocks_for(packs, rows, INT32_MAX));
          continue;
        }
        for (const int64_t splits : {int64_t{1}, wave, 2 * wave})
          consider(blocks_for(packs, rows, std::max<int64_t>(splits, 1)));
      }
    }
    take_rows(best.rows);
    a_.strips = narrowed(walk_.images * image_strips(best.rows));
    a_.block_packs = divider(best.packs);
    a_.block_workers = narrowed(pixel_threads() / best.packs);
    a_.channel_blocks = divider(ceil_div(a_.packs.value, best.packs));
    a_.workers = divider(best.splits * a_.block_workers);
    const int64_t shared_packs =
        is_wgrad() ? std::min<int64_t>(task_.taps(), sf::depthwise_sum_taps) * pixel_threads()
                   : (task_.taps() + 1) * (sf::depthwise_block_packs + 1);
    return {a_,
            launch_shape(best.splits * a_.channel_blocks.value, pixel_threads(),
                         shared_packs * shape_.lanes * size_of(DType::f32)),
            best.splits};
  }

  /// Strips are cut shorter while that fills the device better than it repeats rows.
  DepthwiseStrips cut_planes() {
    int64_t most_workers = std::max<int64_t>(
        gpu_.multiprocessors * blocks_in_registers() * sf::depthwise_threads / a_.packs.value, 1);
    if (task_.is(ConvDirection::wgrad)) a_.team_bits = std::min(bits_below(most_workers), 3);
    const int64_t team = int64_t{1} << a_.team_bits;
    most_workers -= most_workers % team;
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int64_t pieces = 1; pieces <= steps_; pieces += 1 + pieces / 8) {
      const int64_t rows = ceil_div(steps_, pieces);
      const int64_t strips = walk_.images * image_strips(rows);
      const int64_t turns = ceil_div(strips, most_workers);
      const int64_t cost = turns * (rows + repeated_ + start_cost);
      if (cost >= least) continue;
      least = cost;
      take_rows(rows);
      a_.strips = narrowed(strips);
      a_.workers = divider(round_up(ceil_div(strips, turns), team));
    }
    return {a_,
            launch_shape(ceil_div(a_.workers.value * a_.packs.value, sf::depthwise_threads),
                         sf::depthwise_threads),
            a_.workers.value >> a_.team_bits};
  }

  /// The same for staged planes, where longer strips also leave room for fewer blocks.
  DepthwiseStrips cut_staged() {
    Stage best;
    for (int64_t pieces = 1; pieces <= std::min<int64_t>(steps_, 1 << most_team_bits);
         pieces += 1 + pieces / 8) {
      for (int team_bits = 0; team_bits <= most_team_bits; ++team_bits) {
        const Stage stage = stage_for(ceil_div(steps_, pieces), team_bits);
        if (stage.cost < best.cost) best = stage;
      }
    }
    const int64_t channels = sf::depthwise_threads >> best.team_bits;
    take_rows(best.rows);
    a_.team_bits = best.team_bits;
    a_.workers = divider(best.splits << best.team_bits);
    a_.images = narrowed(walk_.images);
    a_.staged_images = narrowed(best.images);
    a_.channel_blocks = divider(ceil_div(task_.groups, channels));
    a_.x_image.staged_step = narrowed(staged_step(task_.x, channels));
    a_.y_image.staged_step = narrowed(staged_step(task_.y, channels));
    a_.y_image.staged_offset = narrowed(staged_bytes(task_.x, channels, best.images));
    return {a_,
            launch_shape(best.splits * a_.channel_blocks.value, sf::depthwise_threads,
                         staged_bytes(task_, best.team_bits, best.images)),
            best.splits};
  }

 private:
  struct Blocks {
    int64_t packs = 0;
    int64_t rows = 0;
    int64_t splits = 0;  ///< Blocks with the same channels.
    double cost = std::numeric_limits<double>::infinity();
  };

  [[nodiscard]] bool is_wgrad() const { return task_.is(ConvDirection::wgrad); }
  [[nodiscard]] int64_t pack_bytes() const { return shape_.lanes * size_of(task_.type()); }
  [[nodiscard]] int64_t pixel_threads() const {
    return is_wgrad() ? sf::depthwise_sum_threads : sf::depthwise_threads;
  }
  [[nodiscard]] int64_t resident_blocks() const {
    return blocks_in_registers() * sf::depthwise_threads / pixel_threads();
  }

  /// In packs: a whole pixel, and powers of two. Blocks that share sectors are up to a third
  /// slower.
  [[nodiscard]] InlineVector<int64_t, 5> block_widths() const {
    const int64_t all = a_.packs.value;
    InlineVector<int64_t, 5> widths;
    if (all <= sf::depthwise_block_packs) widths.push_back(all);
    for (int64_t packs = sf::depthwise_block_packs; packs * pack_bytes() >= 16 && packs >= 4;
         packs /= 2) {
      if (packs < all) widths.push_back(packs);
    }
    return widths;
  }

  /// In cycles. A multiprocessor's blocks take turns to issue and to move data, but wait together.
  [[nodiscard]] Blocks blocks_for(int64_t packs, int64_t rows, int64_t most_splits) const {
    constexpr double latency = 1200;
    constexpr double second_launch = 4000;
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const int64_t workers = pixel_threads() / packs;
    const int64_t strips = walk_.images * image_strips(rows);
    const int64_t turns = ceil_div(strips, most_splits * workers);
    const int64_t splits = ceil_div(strips, turns * workers);
    const int64_t blocks = ceil_div(splits * ceil_div(a_.packs.value, packs), gpu_.multiprocessors);

    // Steps in the padding cost little.
    const int64_t edges = std::min<int64_t>(ceil_div(steps_, rows) - 1, 2);
    const int64_t steps = round_up(rows + repeated_ * edges / 2, shape_.ahead);
    const int64_t multiplied = task_.is(ConvDirection::dgrad) ? rows : steps;
    const int64_t x_columns = shape_.columns * walk_.across.stride;
    const int64_t accesses =
        (x_columns + walk_.across.window - 1) * walk_.down.stride + shape_.columns;
    const double instructions =
        real(turns * (200 + steps * (25 + 7 * accesses) +
                      multiplied * task_.taps() * shape_.columns * shape_.lanes) +
             (is_wgrad() ? 600 : 250) + 7 * task_.taps());
    const double issue = instructions * real(pixel_threads()) / rates_.f32_products;
    // Each worker's access touches another line, and memory moves more than a narrow one asks for.
    const double lines = real(turns * steps * accesses * workers);
    const int64_t bytes = packs * pack_bytes() + (packs < a_.packs.value ? 16 : 0);
    const double memory =
        real(turns * workers * bytes * rows * (x_columns * walk_.down.stride + shape_.columns)) /
        rates_.memory_bytes;
    const double busy = std::max({issue, lines, memory});
    const double copies = real(splits * task_.weights.elements() * 2 * size_of(DType::f32));
    return {packs, rows, splits,
            real(blocks) * (busy + 0.25 * (issue + lines + memory - busy)) +
                real(ceil_div(blocks, resident_blocks())) *
                    (real(turns) * latency + 0.6 * instructions) +
                (is_wgrad() && splits > 1 ? second_launch + 12 * real(splits) +
                                                copies / rates_.memory_bytes / gpu_.multiprocessors
                                          : 0)};
  }

  struct Stage {
    int64_t rows = 0;
    int team_bits = 0;
    int64_t images = 0;
    int64_t splits = 0;  ///< Blocks with the same channels.
    int64_t cost = std::numeric_limits<int64_t>::max();
  };

  [[nodiscard]] Stage stage_for(int64_t rows, int team_bits) const {
    const int64_t team = int64_t{1} << team_bits;
    const int64_t room = gpu_.shared_bytes_per_block / staged_bytes(task_, team_bits, 1);
    if (room == 0) return {};
    const int64_t images =
        std::clamp<int64_t>(team / image_strips(rows), 1, std::min(walk_.images, room));
    const int64_t bytes = staged_bytes(task_, team_bits, images);
    constexpr int64_t reserved_bytes = 1024;
    const int64_t resident = std::clamp<int64_t>(
        gpu_.shared_bytes_per_multiprocessor / (bytes + reserved_bytes), 1, blocks_in_registers());
    const int64_t channel_blocks = ceil_div(task_.groups, sf::depthwise_threads >> team_bits);
    const int64_t stages = ceil_div(walk_.images, images);
    const int64_t turns =
        ceil_div(stages, std::max<int64_t>(gpu_.multiprocessors * resident / channel_blocks, 1));
    const int64_t splits = ceil_div(stages, turns);
    const int64_t blocks = ceil_div(splits * channel_blocks, gpu_.multiprocessors);
    // In cycles. Blocks on a multiprocessor take turns to multiply, but wait at the same time.
    const int64_t step = shape_.columns * (task_.taps() + 8);
    const int64_t work =
        ceil_div(images * image_strips(rows), team) * (rows + repeated_ / 2 + 1) * step +
        images * 60;
    const int64_t wait = 2500 + bytes / 32;
    const int64_t weights = task_.taps() * (sf::depthwise_threads >> team_bits);
    return {rows, team_bits, images, splits,
            turns * (blocks * work + ceil_div(blocks, resident) * wait) + blocks * weights};
  }

  [[nodiscard]] int64_t steps_along(const WindowAxis& axis, bool padded) const {
    if (!task_.is(ConvDirection::dgrad)) return axis.output;
    return ceil_div(axis.input + (padded ? axis.pad_before : 0), axis.stride);
  }

  [[nodiscard]] int64_t image_strips(int64_t rows) const {
    return a_.column_strips.value * ceil_div(steps_, rows);
  }

  void take_rows(int64_t rows) {
    a_.row_strips = divider(ceil_div(steps_, rows));
    a_.strip_rows = narrowed(rows);
  }

  /// On one multiprocessor.
  [[nodiscard]] int64_t blocks_in_registers() const {
    const WindowAxis& down = walk_.down;
    const WindowAxis& across = walk_.across;
    const int64_t loaded = (shape_.columns * across.stride + across.window) * shape_.lanes;
    const int64_t registers =
        56 + (task_.taps() + ceil_div(down.window, down.stride) * shape_.columns) * shape_.lanes +
        loaded * (4 + shape_.ahead * down.stride * size_of(task_.type())) / 4;
    return std::clamp<int64_t>(registers_per_multiprocessor / sf::depthwise_threads / registers, 2,
                               8);
  }

  const GpuInfo& gpu_;
  const GpuRates& rates_;
  const ConvTask& task_;
  const DepthwiseShape& shape_;
  const DepthwiseWalk& walk_;
  int64_t steps_;     ///< Down a whole image.
  int64_t repeated_;  ///< Steps that each strip shares with the one above.
  sf::DepthwiseArguments a_{};
};

}  // namespace

DepthwiseWalk::DepthwiseWalk(const ConvTask& task, const DepthwiseShape& shape)
    : down{task.axes[1]}, across{task.axes[2]}, images{task.batch()} {
  if (task.spatial_rank > 1 || shape.form == DepthwiseShape::staged) return;
  if (shape.is_planar()) {
    down = {.input = images, .output = images};
    down_axis = 0;
    images = 1;
  } else {
    std::swap(down, across);
    std::swap(down_axis, across_axis);
  }
}

sf::DepthwiseImage DepthwiseWalk::image_of(const Operand& tensor) const {
  return {.image_step = tensor.strides[0],
          .channel_step = narrowed(tensor.strides[1]),
          .row_step = narrowed(tensor.strides[down_axis]),
          .column_step = narrowed(tensor.strides[across_axis]),
          .rows = narrowed(tensor.extents[down_axis]),
          .columns = narrowed(tensor.extents[across_axis]),
          .staged_offset = 0,
          .staged_step = 0};
}

bool can_stage_planes(const GpuInfo& gpu, const ConvTask& task) {
  const auto is_packed = [](const Operand& tensor) {
    return tensor.strides[1] == tensor.plane() && (tensor.plane() == 1 || tensor.flat_step() == 1);
  };
  return is_packed(task.x) && is_packed(task.y) &&
         staged_bytes(task, most_team_bits, 1) <= gpu.shared_bytes_per_block / 2;
}

DepthwiseStrips cut_strips(const GpuInfo& gpu, const ConvTask& task, const DepthwiseShape& shape,
                           const DepthwiseWalk& walk) {
  Cutter cutter{gpu, task, shape, walk};
  if (!shape.is_planar()) return cutter.cut_pixels();
  return shape.reads_runs() ? cutter.cut_planes() : cutter.cut_staged();
}

}  // namespace sailfin::impl::gpu
