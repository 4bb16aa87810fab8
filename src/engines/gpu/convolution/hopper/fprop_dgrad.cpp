// Launches for kernels/convolution/hopper/fprop_dgrad.cu, and the model that picks its tile.
#include <algorithm>
#include <cstddef>
#include <numeric>

#include "engines/gpu/chain/finish.hpp"
#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/hopper/tiles.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Merging more would cost as much as reading the result again.
constexpr int64_t most_moment_splits = 1024;

struct Choice {
  Tile tile{};
  bool shifts = false;
  bool keeps_weights = false;
  int64_t splits = 1;
  int64_t source_lines = 0;
  int64_t source_slots = 0;
  int64_t weight_slots = 0;
  int64_t staging_slots = 0;
  int64_t shared_bytes = 0;
  int64_t tiles = 0;
  int64_t blocks = 0;
  double cycles = 0;
};

class Planner {
 public:
  Planner(Steps& steps, const ConvTask& task)
      : steps_{steps},
        task_{task},
        gemm_{task},
        across_{task.is(ConvDirection::dgrad) && !task.weights_transposed},
        line_elements_{sf::line_bytes / size_of(task.type())},
        stream_{task.planar ? in_whole_slabs(gemm_.stream) : gemm_.stream} {
    // What a group leaves of its last line holds the next group's channels.
    gemm_.meets_fillers |=
        task.groups > 1 && chunks() * quarters() * line_elements_ / 4 > gemm_.depth;
  }

  Refusal add(std::string_view variant) {
    if (!fits_im2col(stream_, gemm_.source)) return "TMA cannot reach so far";
    std::optional<Choice> best;
    for (const Tile& tile : tiles_for(steps_, task_, gemm_.columns, variant)) {
      for (const bool shifts : {false, true}) {
        for (const bool keeps_weights : {false, true}) {
          const auto choice = best_for({tile, shifts, keeps_weights});
          if (choice && (!best || choice->cycles < best->cycles)) best = choice;
        }
      }
    }
    if (!best) return "no tile fits";
    const double summing =
        best->splits > 1 ? summing_cycles(best->splits * gemm_.partial_bytes()) : 0;
    launch(*best);
    const bool has_short_lines = 4 * gemm_.source.extents[1] < line_elements_ && task_.taps() > 1;
    steps_.cycles += (has_short_lines ? 2 : 1) * (best->cycles - summing) + ragged_cycles(*best);
    return {};
  }

 private:
  [[nodiscard]] int64_t chunks() const { return ceil_div(gemm_.depth, line_elements_); }
  [[nodiscard]] int64_t quarters() const {
    return std::min<int64_t>(ceil_div(gemm_.depth, line_elements_ / 4), 4);
  }
  [[nodiscard]] int64_t line_bytes() const {
    return quarters() <= 2 && !across_ && !task_.planar ? sf::line_bytes / 2 : sf::line_bytes;
  }

  /// What is the same for every tile: TMA is slow to fill a line with zeros, and so are stores of
  /// single elements. Once the result is open, as is the next.
  [[nodiscard]] double ragged_cycles(const Choice& c) const {
    const int64_t channels = gemm_.source.extents[1];
    const int64_t lines = c.tiles * c.source_lines;
    const int64_t loads = task_.taps() / (c.shifts ? task_.axes[2].window : 1);
    const bool is_whole = task_.planar || channels * size_of(task_.type()) % line_bytes() == 0;
    const double each_line = is_whole ? 0 : channels < line_elements_ ? 2.2 : 0.8;
    const double each_element = !gemm_.writes_elements          ? 0
                                : gemm_.written.strides[4] == 1 ? 0.06
                                                                : 0.46;
    return steps_.shared_out(each_line * static_cast<double>(loads) * static_cast<double>(lines) +
                             each_element * static_cast<double>(gemm_.result.elements()));
  }

  [[nodiscard]] sf::Drain drain_for(const Choice& c, const Stream& stream) const {
    const Operand& written = gemm_.written;
    if (gemm_.writes_elements) {
      if (written.strides[4] != 1) return sf::Drain::unaligned_lines;
      const bool paired =
          size_of(written.type) == 2 &&
          (written.granule({4}) | written.extents[4] | stream.axes[2].extent) % 2 == 0;
      return paired ? sf::Drain::paired_planes : sf::Drain::planes;
    }
    // Boxes need a plain matrix of the GEMM's rows, where no two tiles share a line.
    const auto step = written.flat_step();
    const bool is_flat =
        step > 0 && (task_.batch() == 1 || written.strides[0] == *step * written.plane());
    const bool one_tile = task_.groups == 1 && c.tile.columns >= gemm_.columns;
    const bool whole_lines =
        (c.tile.columns | (task_.groups > 1 ? gemm_.columns : 0)) % line_elements_ == 0;
    const bool same_rows =
        !c.shifts && !task_.planar && gemm_.phases == 1 && !gemm_.problem.partial;
    return same_rows && is_flat && (one_tile || whole_lines) ? sf::Drain::boxes : sf::Drain::lines;
  }

  [[nodiscard]] int64_t weight_bytes(const Tile& tile) const {
    return across_ ? tile.column_blocks() * sf::slab_bytes : tile.columns * line_bytes();
  }

  /// Loads of weights for one tile, over all of its phases.
  [[nodiscard]] int64_t weight_loads() const {
    int64_t loads = chunks();
    for (const sf::PhaseAxis& axis : gemm_.problem.axes) {
      int64_t taps = 0;
      for (int64_t phase = 0; phase < axis.phases.value; ++phase) taps += axis.taps[phase].count;
      loads *= taps;
    }
    return loads;
  }

  /// Shares out the shared memory. Returns false if the rings would be too short.
  bool size_rings(Choice& c, int64_t taps_each) const {
    const int64_t source = round_up(c.source_lines * line_bytes(), 1024);
    const int64_t weights = weight_bytes(c.tile);
    const int64_t staging = c.tile.warpgroups * sf::slab_bytes;
    const int64_t pieces = c.tile.slabs * ceil_div(c.tile.columns, line_elements_);
    int64_t room = steps_.gpu.shared_bytes_per_block - sf::hopper_header_bytes;
    const auto grow = [&](int64_t& slots, int64_t bytes, int64_t most) {
      for (; slots < std::min<int64_t>(most, sf::most_stages) && room >= bytes; room -= bytes)
        ++slots;
    };
    grow(c.staging_slots, staging, 1);
    if (c.keeps_weights) {
      grow(c.weight_slots, weights, weight_loads());
      grow(c.source_slots, source, 3);
      grow(c.staging_slots, staging, 2);
      grow(c.source_slots, source, 4);
      grow(c.staging_slots, staging, pieces);
      grow(c.source_slots, source, 8);
      c.shared_bytes = steps_.gpu.shared_bytes_per_block - room;
      return c.weight_slots == weight_loads() && c.source_slots >= 3 && c.staging_slots >= 2;
    }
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

  [[nodiscard]] std::optional<Choice> best_for(Choice c) const {
    const Tile tile = c.tile;
    const bool shifts = c.shifts;
    if (c.keeps_weights && (weight_loads() == 0 || weight_loads() > sf::most_stages))
      return std::nullopt;
    const StreamAxis& row = stream_.axes[2];
    const Stream stream = shifts ? stream_.with_halo() : stream_;
    const int64_t row_phases = gemm_.problem.axes[2].phases.value;
    const int64_t taps_each = shifts ? ceil_div(task_.axes[2].window, row_phases) : 1;
    if (shifts && (row.stride > 1 || taps_each == 1 || row.reach > tile.rows() ||
                   !fits_im2col(stream, gemm_.source))) {
      return std::nullopt;
    }
    c.source_lines = tile.rows() + (shifts ? row.reach : 0);
    if (!size_rings(c, taps_each)) return std::nullopt;
    // Blocks with other columns wait for the same pixels, so only a long ring keeps memory busy.
    constexpr int64_t bytes_in_flight = 32 << 10;
    if (c.keeps_weights && c.source_slots * c.source_lines * line_bytes() <
                               bytes_in_flight * ceil_div(gemm_.columns, tile.columns)) {
      return std::nullopt;
    }

    const int64_t column_tiles = gemm_.column_tiles(tile.columns);
    const int64_t tiles = ceil_div(stream.pixels(), tile.rows()) * column_tiles;
    const int64_t steps = task_.taps() * chunks();
    const double reuse =
        shifts ? static_cast<double>(task_.axes[2].window) / static_cast<double>(row_phases) : 1;
    // Large loads leave room for only a short ring, which hides less of their latency.
    const double stalls = shifts || c.source_slots < 4 ? 1.1 : 1;
    const double step =
        stalls *
        tile.cycles(quarters(), static_cast<double>(c.source_lines * line_bytes()) / reuse +
                                    static_cast<double>(c.keeps_weights ? 0 : weight_bytes(tile)));
    const auto epilogue = static_cast<double>(
        gemm_.phases * (400 + ceil_div(tile.rows() * tile.columns * size_of(task_.type()), 96)));
    const double memory = steps_.memory_cycles(task_);
    // A block that keeps its weights must keep its columns.
    const int64_t processors = steps_.gpu.multiprocessors -
                               (c.keeps_weights ? steps_.gpu.multiprocessors % column_tiles : 0);
    if (tiles > INT32_MAX - processors || processors == 0 ||
        (c.keeps_weights && tiles <= processors))
      return std::nullopt;
    // Where memory is the limit, smaller tiles start sooner and end more evenly.
    const auto cycles_for = [&](double item, double busy) {
      return std::max(busy, memory + item / 2 + busy / 8);
    };
    const double sum = static_cast<double>(steps) * step;
    c.tiles = tiles;
    c.blocks = std::min(tiles, processors);
    c.cycles = cycles_for(sum + epilogue,
                          static_cast<double>(ceil_div(tiles, processors)) * (sum + epilogue));
    if (c.keeps_weights || tiles >= 2 * processors || steps > 1 << 20) return c;

    const int64_t most_splits =
        std::min(steps / (gemm_.phases * taps_each), most_partial_bytes / gemm_.partial_bytes());
    for (int64_t each = 2, blocks = 0; blocks < processors; each += 1 + each / 8) {
      blocks = std::min(tiles * each, processors);
      const int64_t slack = tiles + blocks - std::gcd(tiles, blocks);
      const int64_t splits = ceil_div(slack, tiles);
      if (splits == 1 || splits > most_splits) continue;
      const double busy = static_cast<double>(ceil_div(steps * tiles, blocks)) * step +
                          static_cast<double>(ceil_div(slack, blocks)) * epilogue;
      const double cycles = cycles_for(busy, busy) + summing_cycles(splits * gemm_.partial_bytes());
      if (cycles >= c.cycles) continue;
      c.cycles = cycles;
      c.splits = splits;
      c.blocks = blocks;
    }
    return c;
  }

  [[nodiscard]] TensorMapSpec weight_map(const Tile& tile) const {
    const Operand& weights = task_.weights;
    const int64_t filters = weights.extents[0] / task_.groups;
    return tiled_map(
        weights.type, {weights.extents[1], task_.taps(), filters, task_.groups},
        {weights.flat_step().value_or(0), weights.strides[0], weights.strides[0] * filters},
        {line_bytes() / size_of(weights.type), 1, across_ ? sf::slab_lines : tile.columns, 1});
  }

  [[nodiscard]] TensorMapSpec result_map(const Stream& stream) const {
    const Operand& written = gemm_.written;
    TensorMapSpec map =
        tiled_map(written.type, {gemm_.pitch, stream.pixels()}, {written.flat_step().value_or(0)},
                  {line_elements_, sf::slab_lines});
    if (written.type == DType::f32) map.element = TensorMapSpec::Element::f32;
    return map;
  }

  void launch(const Choice& c) {
    const Stream stream = c.shifts ? stream_.with_halo() : stream_;
    gemm_.open_result(steps_, stream,
                      {.tile_columns = c.tile.columns, .splits = c.splits, .elements = true});
    sf::PixelArguments a{};
    const auto epilogue = Epilogue::of(steps_, gemm_, granule_of(task_.type()));
    if (epilogue) a.epilogue = epilogue->arguments();
    const int64_t column_tiles = gemm_.column_tiles(c.tile.columns);
    a.keeps_columns = c.blocks % column_tiles == 0;
    const int64_t splits =
        (a.keeps_columns ? c.blocks : c.tiles) / column_tiles * c.tile.warpgroups;
    const bool can_take_moments =
        !gemm_.problem.partial && !gemm_.writes_elements &&
        splits <= std::min<int64_t>(most_moment_splits, INT32_MAX / 3 / gemm_.problem.columns);
    const BoundChain* const moments =
        can_take_moments ? moments_after(steps_, gemm_.result) : nullptr;
    a.problem = gemm_.problem;
    a.chunks = divider(chunks());
    a.plane_step = gemm_.written.strides[1];
    a.tiles = divider(c.tiles);
    a.blocks = divider(c.blocks);
    a.source_bytes = narrowed(c.source_lines * line_bytes());
    a.source_slots = narrowed(c.source_slots);
    a.weight_slots = narrowed(c.weight_slots);
    a.staging_slots = narrowed(c.staging_slots);
    a.shifts = c.shifts;
    a.keeps_weights = c.keeps_weights;
    a.drain = epilogue ? sf::Drain::lines : drain_for(c, stream);

    steps_.recipe.variant = c.tile.name();
    Launch& launch = steps_.add(
        "convolution/hopper/fprop_dgrad.cu",
        text("sf::hopper_fprop_dgrad<sf::PixelGemm<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}>>",
             kernel_type(task_.type()), c.tile.warpgroups, c.tile.slabs, c.tile.columns, quarters(),
             across_, task_.diagonal && c.tile.columns == sf::line_halves, task_.planar,
             gemm_.meets_fillers,
             moments != nullptr ? "sf::TakeMoments" : Epilogue::type_of(epilogue)),
        launch_shape(c.blocks, c.tile.threads(), c.shared_bytes), a,
        {gemm_.written.address, gemm_.bias()});
    if (epilogue) epilogue->bind(steps_, offsetof(sf::PixelArguments, epilogue));
    if (gemm_.meets_fillers) bind_formula(steps_, offsetof(sf::PixelArguments, formula));
    const Operand& source = gemm_.source;
    launch.maps = {
        {task_.planar ? planar_map(source)
                      : im2col_map(stream, source, c.source_lines, line_bytes()),
         source.address, offsetof(sf::PixelArguments, source)},
        {weight_map(c.tile), task_.weights.address, offsetof(sf::PixelArguments, weights)}};
    if (a.drain == sf::Drain::boxes) {
      launch.maps.push_back(
          {result_map(stream), gemm_.written.address, offsetof(sf::PixelArguments, boxes)});
    }
    if (moments != nullptr) {
      add_finish(steps_.recipe, *moments, splits, offsetof(sf::PixelArguments, moments));
      steps_.has_run_chain = true;
    }
    gemm_.close_result(steps_);
  }

  Steps& steps_;
  const ConvTask& task_;
  PixelGemm gemm_;
  bool across_;  ///< The sum runs over the weights' first axis.
  int64_t line_elements_;
  Stream stream_;
};

}  // namespace

Refusal add_hopper_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant) {
  return Planner{steps, task}.add(variant);
}

}  // namespace sailfin::impl::gpu
