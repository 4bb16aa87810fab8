#include "engines/gpu/convolution/hopper/pixel_choice.hpp"

#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/epilogue.hpp"

namespace sailfin::impl::gpu {
namespace {

class PixelModel {
 public:
  PixelModel(const Steps& steps, const LinedGemm& gemm)
      : steps_{steps},
        task_{gemm.task},
        gemm_{gemm},
        memory_{steps.memory_cycles(gemm.task.moved_bytes())},
        source_requests_{
            task_.planar ? 1 : requests_for_line(gemm.source, gemm.depth, gemm.line_bytes)},
        weight_requests_{requests_for_line(task_.weights, task_.weights.extents[1],
                                           gemm.across ? sf::line_bytes : gemm.line_bytes)},
        most_row_taps_{
            std::ranges::max(gemm.problem.axes[2].taps, {}, &sf::PhaseTaps::count).count},
        can_shift_{can_shift()} {}

  /// Returns whether there is any way to run that.
  bool consider(const Tile& tile, Teamwork teamwork) {
    has_any_ = false;
    for (const bool shifts : {false, true}) {
      if (shifts && (!can_shift_ || gemm_.stream.axes[2].reach > tile.rows())) break;
      PixelChoice c{tile, teamwork, shifts};
      c.source_lines = tile.rows() + (shifts ? gemm_.stream.axes[2].reach : 0);
      c.cluster = teamwork == Teamwork::none ? 1 : 2;
      const int64_t pixels = (shifts ? gemm_.stream.with_halo() : gemm_.stream).pixels();
      c.tiles = ceil_div(pixels, c.rows()) * gemm_.column_tiles(tile.columns);
      if (c.tiles > INT32_MAX / 2) continue;
      if (teamwork == Teamwork::split) {
        consider_splitting(c);
      } else if (teamwork == Teamwork::none || pixels > tile.rows()) {
        consider_turns(c);
      }
      if (teamwork == Teamwork::none) consider_keeping(c);
    }
    return has_any_;
  }

  std::optional<PixelChoice> best;

 private:
  [[nodiscard]] int64_t row_phases() const { return gemm_.problem.axes[2].phases.value; }
  [[nodiscard]] int64_t taps_each(const PixelChoice& c) const {
    return c.shifts ? most_row_taps_ : 1;
  }
  /// Among the phases that have any.
  [[nodiscard]] int64_t fewest_row_taps() const {
    int fewest = INT32_MAX;
    for (const sf::PhaseTaps& taps : gemm_.problem.axes[2].taps)
      fewest = taps.count > 0 ? std::min(fewest, taps.count) : fewest;
    return fewest;
  }
  [[nodiscard]] bool can_shift() const {
    return gemm_.stream.axes[2].stride == 1 && most_row_taps_ > 1 &&
           fits_im2col(gemm_.stream.with_halo(), gemm_.source);
  }

  [[nodiscard]] int64_t weight_lines(const Tile& tile) const {
    return gemm_.box_lines(tile) * (gemm_.across ? tile.column_blocks() : 1);
  }

  /// Loads of weights for one tile, over all of its phases.
  [[nodiscard]] int64_t weight_loads() const {
    int64_t loads = gemm_.chunks;
    for (const sf::PhaseAxis& axis : gemm_.problem.axes) {
      int64_t taps = 0;
      for (int64_t phase = 0; phase < axis.phases.value; ++phase) taps += axis.taps[phase].count;
      loads *= taps;
    }
    return loads;
  }

  /// Shares out the shared memory. Returns false if there would be too few stages.
  bool size_rings(PixelChoice& c) const {
    // A short kernel leaves room for the next one's blocks.
    const int64_t whole = steps_.gpu.shared_bytes_per_block;
    const bool is_short = c.tile.is_light() && c.tiles * c.cluster <= steps_.gpu.multiprocessors;
    return (is_short && size_rings(c, whole / 2 - 1024) && c.stages > 3) || size_rings(c, whole);
  }

  bool size_rings(PixelChoice& c, int64_t most_bytes) const {
    const int64_t source = round_up(c.source_lines * gemm_.line_bytes, 1024);
    const int64_t tap = weight_lines(c.tile) * gemm_.weight_line_bytes(c.tile);
    const int64_t staging = c.tile.warpgroups * sf::slab_bytes;
    const int64_t pieces = c.tile.slabs * ceil_div(c.tile.columns, gemm_.line_elements);
    const int64_t fixed = sf::hopper_header_bytes +
                          (c.cluster / c.sharers() - 1) * c.tile.rows() * c.tile.columns * 4;
    const int64_t room = most_bytes - fixed;
    // A whole row of taps takes fewer waits, if there is room for it.
    const bool has_rows = c.keeps_weights || 3 * (source + taps_each(c) * tap) + staging <= room;
    c.stage_taps = has_rows ? taps_each(c) : 1;
    const int64_t fewest_stages_each = has_rows ? 1 : std::max<int64_t>(fewest_row_taps(), 1);
    const auto fits = [&](int64_t stages, int64_t staging_slots) {
      const int64_t sources = ceil_div(stages - 1, c.shifts ? fewest_stages_each : 1) + 1;
      const int64_t weights = (c.keeps_weights ? weight_loads() : stages * c.stage_taps) * tap;
      const int64_t bytes = sources * source + weights + staging_slots * staging;
      if (bytes > room) return false;
      c.stages = stages;
      c.source_slots = sources;
      c.weight_bytes = weights;
      c.staging_slots = staging_slots;
      c.shared_bytes = fixed + bytes;
      return true;
    };
    // A third stage matters more than room to stage results, and that more than a fifth.
    if (!fits(3, 1)) return false;
    fits(3, std::min<int64_t>(pieces, 2));
    fits(4, c.staging_slots);
    for (int64_t slots = 2; slots <= std::max<int64_t>(pieces, 2); ++slots) fits(c.stages, slots);
    for (int64_t stages = 5; stages <= sf::most_stages; ++stages) {
      if (!fits(stages, c.staging_slots)) break;
    }
    return true;
  }

  /// TMA is slow to fill a line with zeros.
  [[nodiscard]] double ragged_cycles(const PixelChoice& c) const {
    const int64_t channels = gemm_.source.extents[1];
    if (task_.planar || channels * size_of(task_.type()) % gemm_.line_bytes == 0) return 0;
    const int64_t lines = c.tiles / c.spread * c.sharers() * c.source_lines;
    const int64_t loads = task_.taps() / (c.shifts ? task_.axes[2].window : 1);
    const double each = channels < gemm_.line_elements ? 3.4 : 1.25;
    return steps_.shared_out(each * static_cast<double>(loads) * static_cast<double>(lines));
  }

  /// What a block does for one tile.
  struct Work {
    double sum;      ///< In cycles, as are the next two.
    double storing;  ///< For one phase, as is the next.
    double draining;
    double cached_bytes;
  };

  [[nodiscard]] Work work_of(const PixelChoice& c) const {
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const double reuse = c.shifts ? real(task_.axes[2].window) / real(row_phases()) : 1;
    const double sources = real(c.source_lines) / reuse;
    const double weights = c.keeps_weights ? 0 : real(weight_lines(c.tile));
    const double source_bytes = sources * real(gemm_.line_bytes);
    const double weight_bytes = weights * real(gemm_.weight_line_bytes(c.tile));
    // Multicast saves little unless lines straddle the cache's.
    const double sharing = c.sharers() > 1 && weight_requests_ > 1 ? 0.6 : 1;
    const double loading =
        1.3 * (sources * source_requests_ + weights * weight_requests_ * sharing);
    // The loop's own instructions, and the latency that the stages do not hide.
    const double waiting =
        std::max(150 + 210 / real(c.stage_taps), 1500 / real((c.stages - 1) * c.stage_taps));
    const auto step = [&](int64_t depth) {
      return c.tile.cycles(depth, source_bytes + weight_bytes, loading, waiting);
    };
    const double whole = step(gemm_.quarters);
    const double last = gemm_.tail == gemm_.quarters ? whole : step(gemm_.tail);
    const int64_t pieces = c.tile.slabs * ceil_div(c.tile.columns, gemm_.line_elements);
    const double stalls = c.staging_slots == 1 && pieces > 1 ? 900 : 0;
    return {real(task_.taps()) * (real(gemm_.chunks - 1) * whole + last),
            430 + stalls + real(c.tile.rows() * c.tile.columns * size_of(task_.type())) / 45,
            gemm_.stores_boxes(c.tile, c.shifts) ? 0 : 920 * real(pieces),
            real(task_.taps() * gemm_.chunks) * (source_bytes + weight_bytes / real(c.sharers()))};
  }

  /// Without what every launch takes.
  [[nodiscard]] double cycles_of(const PixelChoice& c, const Work& work, double busy) const {
    const auto tiles = static_cast<double>(c.tiles * c.sharers()) / static_cast<double>(c.spread);
    const double first_weights =
        c.keeps_weights
            ? 1.3 * weight_requests_ * static_cast<double>(weight_loads() * weight_lines(c.tile))
            : 0;
    return overlapped_cycles(steps_, busy + first_weights + ragged_cycles(c),
                             tiles * work.cached_bytes, memory_) +
           crowding_cycles(steps_.gpu, c.clusters * c.cluster, c.shared_bytes) +
           (c.cluster > 1 ? 400 : 0) +
           (c.splits > 1 ? summing_cycles(c.splits * gemm_.partial_bytes()) : 0.4 * work.draining);
  }

  void offer(PixelChoice c, double cycles) {
    c.cycles = cycles;
    has_any_ = true;
    if (!best || c.cycles + chain_cycles(c) < best->cycles + chain_cycles(*best)) best = c;
  }

  /// A GELU is worth spreading over idle multiprocessors. It only ranks tiles, since other families
  /// leave chains out of their times.
  [[nodiscard]] double chain_cycles(const PixelChoice& c) const {
    constexpr double gelu_cycles = 0.27;  // For an element.
    const auto is_gelu = [](const Instruction& each) { return each.is(Function::gelu); };
    if (!steps_.after || std::ranges::none_of(steps_.after->chain.chain.instructions, is_gelu))
      return 0;
    return gelu_cycles *
           static_cast<double>(ceil_div(c.tiles, c.clusters) * c.tile.rows() * c.tile.columns);
  }

  void offer_turns(PixelChoice c, const Work& work, int64_t clusters) {
    const auto phases = static_cast<double>(gemm_.phases);
    const double tile = std::max(work.sum + phases * work.storing, phases * work.draining);
    c.clusters = std::min(c.tiles, clusters);
    offer(c, cycles_of(c, work, static_cast<double>(ceil_div(c.tiles, clusters)) * tile));
  }

  /// The share of a tile's sum that its longest phase has.
  [[nodiscard]] double longest_phase() const {
    int64_t taps = 1;
    for (const sf::PhaseAxis& axis : gemm_.problem.axes)
      taps *= std::ranges::max(axis.taps, {}, &sf::PhaseTaps::count).count;
    return static_cast<double>(taps) / static_cast<double>(task_.taps());
  }

  /// Each cluster has one phase of one tile.
  void offer_one_wave(PixelChoice c) {
    c.spread = gemm_.phases;
    c.clusters = c.tiles *= c.spread;
    const int64_t parts = c.cluster / c.sharers();
    const int64_t rows = std::min(c.tile.rows(), round_up(gemm_.stream.pixels(), 16));
    const double gathering =
        parts > 1 ? 790 + static_cast<double>((parts - 1) * rows * c.tile.columns) / 9 : 0;
    const Work work = work_of(c);
    offer(c, cycles_of(c, work,
                       work.sum * longest_phase() / static_cast<double>(parts) + gathering +
                           work.storing));
  }

  void consider_splitting(PixelChoice c) {
    if (!sf::sums_in_cluster(narrowed(c.tile.slabs), narrowed(c.tile.columns))) return;
    const int64_t loads = task_.taps() * gemm_.chunks / (gemm_.phases * taps_each(c));
    for (const int64_t blocks : {2, 3, 4, 6, 8}) {
      PixelChoice split = c;
      split.cluster = blocks;
      if (blocks > loads || c.tiles * gemm_.phases * blocks > resident_blocks(steps_.gpu, blocks))
        break;
      if (size_rings(split)) offer_one_wave(split);
    }
  }

  void consider_keeping(PixelChoice c) {
    // A block that keeps its weights must keep its columns.
    const int64_t processors = steps_.gpu.multiprocessors;
    const int64_t blocks = processors - processors % gemm_.column_tiles(c.tile.columns);
    c.keeps_weights = true;
    if (weight_loads() == 0 || blocks == 0 || c.tiles <= blocks || !size_rings(c)) return;
    // Blocks with other columns wait for the same pixels, so only a long ring keeps memory busy.
    constexpr int64_t bytes_in_flight = 32 << 10;
    if (c.source_slots * c.source_lines * gemm_.line_bytes >=
        bytes_in_flight * std::min<int64_t>(ceil_div(gemm_.columns, c.tile.columns), 2))
      offer_turns(c, work_of(c), blocks);
  }

  void consider_turns(PixelChoice c) {
    const int64_t processors = steps_.gpu.multiprocessors / c.cluster;
    if (processors == 0 || !size_rings(c)) return;
    const Work work = work_of(c);
    offer_turns(c, work, processors);
    if (gemm_.phases > 1 && c.tiles * gemm_.phases <= processors) offer_one_wave(c);
    const int64_t steps = task_.taps() * gemm_.chunks;
    if (c.tiles >= 2 * processors || steps > 1 << 20) return;

    const double step = work.sum / static_cast<double>(steps);
    const int64_t most_splits =
        std::min(steps / (gemm_.phases * taps_each(c)), most_partial_bytes / gemm_.partial_bytes());
    std::optional<PixelChoice> streamed;
    for (int64_t each = 2; c.clusters < processors; each += 1 + each / 8) {
      c.clusters = std::min(c.tiles * each, processors);
      const int64_t slack = c.tiles + c.clusters - std::gcd(c.tiles, c.clusters);
      c.splits = ceil_div(slack, c.tiles);
      if (c.splits == 1 || c.splits > std::min<int64_t>(most_splits, UINT8_MAX)) continue;
      const double busy =
          static_cast<double>(ceil_div(steps * c.tiles, c.clusters)) * step +
          static_cast<double>(ceil_div(slack, c.clusters) * gemm_.phases) * work.storing;
      c.cycles = cycles_of(c, work, busy);
      if (!streamed || c.cycles < streamed->cycles) streamed = c;
    }
    if (streamed) offer(*streamed, streamed->cycles);
  }

  const Steps& steps_;
  const ConvTask& task_;
  const LinedGemm& gemm_;
  double memory_;
  double source_requests_;
  double weight_requests_;
  int64_t most_row_taps_;
  bool can_shift_;
  bool has_any_ = false;
};

}  // namespace

LinedGemm::LinedGemm(const ConvTask& of)
    : PixelGemm{of},
      across{of.is(ConvDirection::dgrad) && !of.weights_transposed},
      line_elements{sf::line_bytes / size_of(of.type())},
      chunks{ceil_div(depth, line_elements)},
      quarters{std::min<int64_t>(ceil_div(depth, line_elements / 4), 4)},
      tail{ceil_div(depth - (chunks - 1) * line_elements, line_elements / 4)},
      line_bytes{sf::source_line_bytes(narrowed(quarters), of.planar)},
      is_matrix{result_has_granules() && matrix_pitch(result) > 0} {
  if (of.planar) stream = in_whole_slabs(stream);
  // What a group leaves of its last quarter holds the next group's channels.
  meets_fillers |= of.groups > 1 && depth % (line_elements / 4) != 0;
}

bool LinedGemm::stores_boxes(const Tile& tile, bool shifts) const {
  // They need a plain matrix of the GEMM's rows, where no two tiles share a line.
  const bool one_tile = task.groups == 1 && tile.columns >= columns;
  const bool whole_lines = (tile.columns | (task.groups > 1 ? columns : 0)) % line_elements == 0;
  return !shifts && !task.planar && phases == 1 && (one_tile || whole_lines) && is_matrix;
}

int64_t LinedGemm::weight_line_bytes(const Tile& tile) const {
  return sf::weight_line_bytes(across, narrowed(tile.columns), narrowed(line_bytes));
}

std::optional<PixelChoice> choose_for_pixels(Steps& steps, const LinedGemm& gemm,
                                             std::string_view variant) {
  const bool has_both = moments_after(steps, gemm.result) != nullptr && steps.after &&
                        !only_takes_moments(steps.after->chain.chain);
  PixelModel model{steps, gemm};
  for (const Tile& tile : tiles_for(gemm.task, gemm.columns)) {
    // A chain and moments together leave three warpgroups too few registers for more.
    if (has_both && tile.kernel_warpgroups == 3 && tile.slabs * tile.columns > 128) continue;
    for (const Teamwork teamwork : {Teamwork::none, Teamwork::multicast, Teamwork::split}) {
      if (!is_wanted(tile, teamwork, variant)) continue;
      if (model.consider(tile, teamwork))
        steps.note_variant([&] { return variant_name(tile, teamwork); });
    }
  }
  if (!model.best) return std::nullopt;
  const PixelChoice& c = *model.best;
  const double summing = c.splits > 1 ? summing_cycles(c.splits * gemm.partial_bytes()) : 0;
  steps.cycles += c.cycles - summing;
  return c;
}

}  // namespace sailfin::impl::gpu
