// Launches for kernels/hopper/pixels.cu, and the model that picks its tile.
#include <algorithm>
#include <cstddef>
#include <numeric>

#include "engines/gpu/convolution/hopper.hpp"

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

struct Choice {
  Tile tile{};
  bool shifts = false;
  int64_t shares = 1;
  int64_t source_lines = 0;
  int64_t source_slots = 0;
  int64_t weight_slots = 0;
  int64_t staging_slots = 0;
  int64_t shared_bytes = 0;
  int64_t items = 0;
  double cycles = 0;
};

class Planner {
 public:
  Planner(Steps& steps, const ConvTask& task)
      : steps_{steps},
        task_{task},
        backward_{task.is(ConvDirection::dgrad)},
        across_{backward_ && !task.weights_transposed},
        depth_{backward_ ? task.group_filters : task.group_channels},
        columns_{round_up(backward_ ? task.group_channels : task.group_filters, copy_granule)},
        pitch_{round_up(task_.result().extents[1], copy_granule)},
        stream_{task.spatial_rank, task.batch()} {
    int inner_taps = 1;
    for (std::size_t i = task.axes.size(); i-- > 0;) {
      sf::PhaseAxis& axis = a_.axes[i];
      stream_.axes[i] = (backward_ ? walk_backward : walk_forward)(task.axes[i], axis);
      const auto window = static_cast<int>(task.axes[i].window);
      for (sf::PhaseTaps& taps : axis.taps) {
        taps.first_tap = (task.flipped ? window - 1 - taps.first_tap : taps.first_tap) * inner_taps;
      }
      axis.tap_step *= task.flipped ? -inner_taps : inner_taps;
      inner_taps *= window;
      phases_ *= axis.phases.value;
    }
  }

  Refusal add(std::string_view variant) {
    if (!stream_.fits(task_.source())) return "the copy engine cannot reach so far";
    std::optional<Choice> best;
    for (const Tile& tile : tiles_for(columns_, variant)) {
      for (const bool shifts : {false, true}) {
        const auto choice = best_for(tile, shifts);
        if (choice && (!best || choice->cycles < best->cycles)) best = choice;
      }
    }
    if (!best) return "no tile fits";
    launch(*best);
    return {};
  }

 private:
  [[nodiscard]] int64_t chunks() const { return ceil_div(depth_, sf::line_elements); }
  [[nodiscard]] int64_t sixteens() const { return std::min<int64_t>(ceil_div(depth_, 16), 4); }
  [[nodiscard]] int64_t line_bytes() const {
    return sixteens() <= 2 && !across_ ? sf::line_bytes / 2 : sf::line_bytes;
  }
  [[nodiscard]] const Operand& result() const { return backward_ ? task_.wide : task_.narrow; }
  [[nodiscard]] bool is_direct() const {
    return is_copyable(result()) && result().extents[1] == pitch_;
  }

  /// Whether the result is a plain matrix of the product's rows, whose boxes no two tiles share.
  [[nodiscard]] bool stores_boxes(const Choice& c) const {
    const auto step = result().flat_step();
    const bool is_flat =
        !is_direct() ||
        (step > 0 && (task_.batch() == 1 || result().strides[0] == *step * result().plane()));
    const bool one_tile = task_.groups == 1 && c.tile.columns >= columns_;
    const bool whole_lines =
        (c.tile.columns | (task_.groups > 1 ? columns_ : 0)) % sf::line_elements == 0;
    return !c.shifts && phases_ == 1 && is_flat && (one_tile || whole_lines);
  }

  [[nodiscard]] int64_t weight_bytes(const Tile& tile) const {
    return across_ ? tile.column_blocks() * sf::slab_bytes : tile.columns * line_bytes();
  }
  [[nodiscard]] int64_t partial_bytes() const {
    return task_.batch() * result().plane() * pitch_ * size_of(DType::f32);
  }

  /// Shares out the shared memory. Returns false if the rings would be too short.
  bool size_rings(Choice& c, int64_t taps_each) const {
    const int64_t source = round_up(c.source_lines * line_bytes(), 1024);
    const int64_t weights = weight_bytes(c.tile);
    const int64_t staging = c.tile.warpgroups * sf::slab_bytes;
    const int64_t pieces = c.tile.slabs * c.tile.column_blocks();
    int64_t room = steps_.gpu.shared_bytes_per_block - sf::hopper_header_bytes;
    const auto grow = [&](int64_t& slots, int64_t bytes, int64_t most) {
      for (; slots < std::min<int64_t>(most, sf::most_ring_slots) && room >= bytes; room -= bytes)
        ++slots;
    };
    grow(c.staging_slots, staging, 1);
    // Both rings hold about as many steps, and a third step matters more than room to stage.
    for (int64_t steps = 2; steps <= 8; ++steps) {
      if (room < source + weights && c.source_slots >= 2) break;
      grow(c.source_slots, source,
           std::max<int64_t>(ceil_div(steps, taps_each) + (c.shifts ? 1 : 0), 2));
      grow(c.weight_slots, weights, steps);
      if (steps >= 3) grow(c.staging_slots, staging, steps == 3 ? 2 : std::max<int64_t>(pieces, 2));
    }
    grow(c.weight_slots, weights, 3 * taps_each);
    grow(c.staging_slots, staging, pieces);
    c.shared_bytes = steps_.gpu.shared_bytes_per_block - room;
    return c.source_slots >= (c.shifts ? 2 : 3) && c.weight_slots >= 3;
  }

  [[nodiscard]] std::optional<Choice> best_for(const Tile& tile, bool shifts) const {
    const StreamAxis& row = stream_.axes[2];
    const Stream stream = shifts ? stream_.with_halo() : stream_;
    const int64_t row_phases = a_.axes[2].phases.value;
    const int64_t taps_each = shifts ? ceil_div(task_.axes[2].window, row_phases) : 1;
    if (shifts && (row.stride > 1 || taps_each == 1 || row.reach > tile.rows() ||
                   !stream.fits(backward_ ? task_.narrow : task_.wide))) {
      return std::nullopt;
    }
    Choice c{
        .tile = tile, .shifts = shifts, .source_lines = tile.rows() + (shifts ? row.reach : 0)};
    if (!size_rings(c, taps_each)) return std::nullopt;

    const int64_t tiles =
        ceil_div(stream.pixels(), tile.rows()) * task_.groups * ceil_div(columns_, tile.columns);
    const int64_t steps = task_.taps() * chunks();
    const double reuse =
        shifts ? static_cast<double>(task_.axes[2].window) / static_cast<double>(row_phases) : 1;
    // Large loads leave room for only a short ring, which hides less of their latency.
    const double stalls = shifts || c.source_slots < 4 ? 1.1 : 1;
    const double step =
        stalls *
        tile.cycles(sixteens(), static_cast<double>(c.source_lines * line_bytes()) / reuse +
                                    static_cast<double>(weight_bytes(tile)));
    const int64_t epilogue = phases_ * (400 + tile.rows() * tile.columns / 48);
    const double memory = 2 * static_cast<double>(task_.wide.elements() + task_.narrow.elements()) /
                          memory_bytes_per_cycle;
    const int64_t processors = steps_.gpu.multiprocessors;
    const int64_t most_shares = std::min({steps / (phases_ * taps_each), 2 * processors / tiles,
                                          most_partial_bytes / partial_bytes()});
    if (tiles * std::max<int64_t>(most_shares, 1) > INT32_MAX) return std::nullopt;
    for (int64_t shares = 1; shares <= std::max<int64_t>(most_shares, 1);
         shares += 1 + shares / 8) {
      const double item =
          static_cast<double>(ceil_div(steps, shares)) * step + static_cast<double>(epilogue);
      const double busy = static_cast<double>(ceil_div(tiles * shares, processors)) * item;
      // Where memory is the limit, smaller tiles start sooner and end more evenly.
      double cycles = std::max(busy, memory + item / 2 + busy / 8);
      if (shares > 1) cycles += summing_cycles(shares * partial_bytes());
      if (shares > 1 && cycles >= c.cycles) continue;
      c.cycles = cycles;
      c.shares = shares;
      c.items = tiles * shares;
    }
    return c;
  }

  [[nodiscard]] TensorMapSpec weight_map(const Tile& tile) const {
    const auto bytes = [](int64_t step) {
      return static_cast<std::uint64_t>(2 * std::max(step, copy_granule));
    };
    const auto count = [](int64_t value) { return static_cast<std::uint64_t>(value); };
    const int64_t filters = task_.weights.extents[0] / task_.groups;
    const int64_t filter_step = task_.weights.strides[0];
    return {.rank = 4,
            .extents = {count(task_.weights.extents[1]), count(task_.taps()), count(filters),
                        count(task_.groups)},
            .stride_bytes = {bytes(task_.weights.flat_step().value_or(0)), bytes(filter_step),
                             bytes(filter_step * filters)},
            .box = {static_cast<std::uint32_t>(line_bytes() / 2), 1,
                    static_cast<std::uint32_t>(across_ ? sf::slab_lines : tile.columns), 1}};
  }

  void launch(const Choice& c) {
    const auto narrowed = [](int64_t value) { return static_cast<int>(value); };
    const Operand& result = task_.result();
    const bool partial = c.shares > 1 || task_.accumulate;
    const bool direct = !partial && is_direct();
    Operand written =
        direct ? result
               : Operand::interleaved(partial ? DType::f32 : task_.type(), result.extents, pitch_);
    if (!direct)
      written.address = steps_.allocate(partial ? c.shares * partial_bytes() : partial_bytes() / 2);

    const Stream stream = c.shifts ? stream_.with_halo() : stream_;
    a_.stream = stream.arguments();
    for (std::size_t i = 0; i < stream.axes.size(); ++i) {
      a_.axes[i].extent = narrowed(written.extents.at(2 + i));
      a_.axes[i].step = narrowed(written.strides.at(2 + i) / copy_granule);
    }
    a_.images = narrowed(task_.batch());
    a_.image_step = narrowed(written.strides[0] / copy_granule);
    a_.share_step = narrowed(partial_bytes() / size_of(DType::f32) / copy_granule);
    a_.bias_step = task_.bias ? narrowed(task_.bias->strides[1]) : 0;
    a_.column_tiles = divider(ceil_div(columns_, c.tile.columns));
    a_.groups = divider(task_.groups);
    a_.shares = divider(c.shares);
    a_.chunks = divider(chunks());
    a_.items = narrowed(c.items);
    a_.phases = narrowed(phases_);
    a_.group_depth = narrowed(depth_);
    a_.group_columns = narrowed(columns_);
    a_.columns = narrowed(result.extents[1]);
    a_.source_bytes = narrowed(c.source_lines * line_bytes());
    a_.source_slots = narrowed(c.source_slots);
    a_.weight_slots = narrowed(c.weight_slots);
    a_.staging_slots = narrowed(c.staging_slots);
    a_.shifts = c.shifts;
    a_.stores_boxes = !partial && stores_boxes(c);

    steps_.recipe.variant = c.tile.name();
    steps_
        .add(
            "hopper/pixels.cu",
            text("sf::hopper_pixels<sf::PixelProduct<{}, {}, {}, {}, {}, {}, {}, {}, sf::NoChain>>",
                 kernel_type(task_.type()), c.tile.warpgroups, c.tile.slabs, c.tile.columns,
                 sixteens(), across_, task_.diagonal && c.tile.columns == sf::line_elements,
                 partial),
            launch_shape(std::min<int64_t>(c.items, steps_.gpu.multiprocessors), c.tile.threads(),
                         c.shared_bytes),
            a_, {written.address, task_.bias && !partial ? task_.bias->address : Address{}})
        .maps = {
        {stream.map(task_.source(), c.source_lines, line_bytes()), task_.source().address,
         offsetof(sf::PixelArguments, source)},
        {weight_map(c.tile), task_.weights.address, offsetof(sf::PixelArguments, weights)}};
    if (a_.stores_boxes) {
      const int64_t step = direct ? written.flat_step().value_or(0) : pitch_;
      const TensorMapSpec boxes{.rank = 2,
                                .extents = {static_cast<std::uint64_t>(pitch_),
                                            static_cast<std::uint64_t>(stream.pixels())},
                                .stride_bytes = {static_cast<std::uint64_t>(2 * step)},
                                .box = {sf::line_elements, sf::slab_lines}};
      steps_.recipe.launches.back().maps.push_back(
          {boxes, written.address, offsetof(sf::PixelArguments, boxes)});
    }
    if (partial) {
      add_scatter(steps_, Remap::interleaved(result, pitch_),
                  {written.address, DType::f32, c.shares}, task_.accumulate, task_.bias);
    } else if (!direct) {
      add_deinterleaving(steps_, written, result);
    }
  }

  Steps& steps_;
  ConvTask task_;
  bool backward_;
  bool across_;      ///< The sum runs over the weights' first axis.
  int64_t depth_;    ///< Source channels in a group.
  int64_t columns_;  ///< Result channels in a group.
  int64_t pitch_;
  Stream stream_;
  int64_t phases_ = 1;
  sf::PixelArguments a_{};
};

}  // namespace

Refusal add_pixel_product(Steps& steps, ConvTask task, std::string_view variant) {
  for (const WindowAxis& axis : task.axes) {
    if (axis.stride > sf::most_phases || axis.span() > 1 << 16)
      return "the copy engine cannot reach so far";
  }
  return Planner{steps, task}.add(variant);
}

}  // namespace sailfin::impl::gpu
