// Chooses the boxes of kernels/dropout/boxes.cu, and lays out their flags.
#include "engines/gpu/dropout/boxes.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <span>

#include "engines/gpu/recipe.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t draw_elements = 8;
/// With more, too few blocks fit on a multiprocessor. A pack for each thread never needs as much.
constexpr int64_t most_shared_bytes = int64_t{32} * 1024;
constexpr int64_t most_strips = sf::dropout_threads / sf::box_least_team;
/// So many for each pack take far less time than memory does, so the search ends.
constexpr double hidden_instructions = 135;

/// The size of the fewest equal parts of an extent that are no larger than `most`.
int64_t even_part(int64_t extent, int64_t most) { return ceil_div(extent, ceil_div(extent, most)); }

/// An axis of the tensor, and what a box has of it.
struct Side : DropoutAxis {
  int64_t size = 1;
  int64_t flags = 0;

  [[nodiscard]] int64_t boxes() const { return ceil_div(extent, size); }
};

sf::BoxAxes box_axes(std::span<const Side> sides) {
  sf::BoxAxes axes{};
  for (std::size_t i = 0; i < sides.size(); ++i) {
    if (i > 0) axes.inner[axes.inner_count++] = axes.last;
    axes.last = {divider(sides[i].size), sides[i].noise, static_cast<int>(sides[i].flags)};
  }
  return axes;
}

int64_t volume(std::span<const Side> sides) {
  return std::transform_reduce(sides.begin(), sides.end(), int64_t{1}, std::multiplies{},
                               [](const Side& side) { return side.size; });
}

/// Boxes of up to `each` packs for a thread, in `strips` strips that follow each other along axis
/// `across`.
class Cut {
 public:
  Cut(const DropoutAxes& axes, int64_t lanes, int64_t each, std::size_t across, int64_t strips)
      : rank_{axes.size()}, across_{across}, lanes_{lanes} {
    for (std::size_t i = 0; i < rank_; ++i) sides_.at(i) = {axes[i]};
    sides_.at(across).size = strips;
    // Teams start at a cache line, or at a sector if they are small.
    const int64_t line = strips <= 4 ? 8 : 2;
    const int64_t team = sf::dropout_threads / strips / line * line;
    const int64_t longest = ((team * each) - line) * lanes;
    while (along_ + 1 < across && axes[along_ + 1].out <= longest) {
      sides_.at(along_).size = axes[along_].extent;
      ++along_;
    }
    sides_.at(along_).size = even_part(axes[along_].extent, longest / axes[along_].out);
    lay_out_flags();
    set_strips(team, line);
    set_rows();
    set_grid();
  }

  [[nodiscard]] const Boxes& boxes() const { return boxes_; }

  /// About how many all threads run. A strip's ends count double, for the sectors that they split.
  [[nodiscard]] double instructions() const {
    const sf::BoxArguments& a = boxes_.arguments;
    const int64_t packs = ceil_div(a.strip_length + a.line_mask, a.team.value * lanes_);
    const int64_t draws = ceil_div(a.draws, sf::dropout_threads);
    const int64_t each =
        (sf::dropout_threads *
         (200 + ((30 + (7 * lanes_)) * packs) + ((110 + (15 * a.runs.inner_count)) * draws))) +
        (100 * lanes_ * a.strips) + (int64_t{a.row_count} * (15 + (15 * a.rows.inner_count)));
    return static_cast<double>(each) * static_cast<double>(boxes_.count);
  }

 private:
  void lay_out_flags() {
    InlineVector<Side*, max_rank> varying;
    int64_t starts = draw_elements;  // Every run starts at a multiple of its lowest bit.
    for (Side& side : std::span{sides_}.first(rank_)) {
      if (side.size > 1 && side.noise != 0) varying.push_back(&side);
      if (side.boxes() > 1) starts |= side.noise * side.size;
    }
    std::ranges::sort(varying, {}, [](const Side* side) { return std::abs(side->noise); });

    int64_t run = 1;
    std::size_t joined = 0;
    for (; joined < varying.size() && varying[joined]->noise == run; ++joined) {
      // Neighbouring threads would read from the same few banks.
      if (run > 4 && run % 4 == 0 && varying[joined]->out < varying[joined - 1]->out) break;
      varying[joined]->flags = run;
      run *= varying[joined]->size;
    }
    const auto others = std::span{varying}.subspan(joined);
    for (const Side* side : others) starts |= side->noise;
    const int64_t early = draw_elements - (starts & -starts);
    const int64_t draws = ceil_div(early + run, draw_elements);

    // An odd pitch spreads over the banks. If it can also keep draws aligned, they are one store.
    int64_t bytes = (draws * draw_elements) + early;
    InlineVector<Side, max_rank> runs;
    for (Side* side : others) {
      side->flags = side->noise % 2 == 0 ? bytes | 1 : bytes + ((side->noise - bytes) & 7);
      bytes = side->flags * side->size;
      runs.push_back(*side);
    }
    sf::BoxArguments& a = boxes_.arguments;
    a.run_draws = divider(draws);
    a.runs = box_axes(runs);
    a.draws = static_cast<int>(draws * volume(runs));
    a.rows_start =
        sf::box_flags_start + (2 * sf::box_margin) + static_cast<int>(ceil_div(bytes, 4) * 4);
  }

  void set_strips(int64_t team, int64_t line) {
    const Side& along = sides_.at(along_);
    const Side& across = sides_.at(across_);
    sf::BoxArguments& a = boxes_.arguments;
    a.strip_length = static_cast<int>(along.size * along.out);
    a.all_length = along.extent * along.out;
    a.strips = static_cast<int>(across.size);
    a.all_strips = across.extent;
    a.strip_step = across.out;
    a.strip_flags = static_cast<int>(across.flags);
    a.line_mask = static_cast<int>((line * lanes_) - 1);
    a.team = divider(team);
  }

  void set_rows() {
    const auto strip = std::span{sides_}.first(along_ + 1);
    std::size_t last = 0;
    while (last < along_ && strip[last + 1].out < lanes_) ++last;
    const auto columns = strip.first(last + 1);
    const auto rows = strip.subspan(last + 1);
    sf::BoxArguments& a = boxes_.arguments;
    a.period = divider(strip[last].out);
    a.row_length = divider(volume(columns));
    a.columns = box_axes(columns);
    a.rows = box_axes(rows);
    a.row_count = static_cast<int>(volume(rows));
    boxes_.shared_bytes = a.rows_start + ((a.row_count + 1) * int64_t{sizeof(int)});
  }

  void set_grid() {
    sf::BoxArguments& a = boxes_.arguments;
    const auto add = [&](const Side& side) {
      a.grid[a.grid_rank++] = {divider(side.boxes()), side.out * side.size, side.noise * side.size};
      boxes_.count *= side.boxes();
    };
    add(sides_.at(along_));
    add(sides_.at(across_));
    for (std::size_t i = along_ + 1; i < rank_; ++i) {
      if (i != across_) add(sides_.at(i));
    }
  }

  std::array<Side, max_rank + 1> sides_{};  ///< Past the tensor's rank, they have one element.
  std::size_t rank_;
  std::size_t along_ = 0;  ///< The last axis of a strip. It has all of those before.
  std::size_t across_;
  int64_t lanes_;
  Boxes boxes_;
};

}  // namespace

Boxes cut_into_boxes(const DropoutAxes& axes, int64_t lanes, const GpuInfo& gpu) {
  // A small tensor ends sooner with less for each thread.
  const int64_t packs = axes.back().out * axes.back().extent / lanes;
  const int64_t most_each =
      std::clamp<int64_t>(ceil_div(4 * packs, resident_threads(gpu)), 1, sf::box_packs_each);
  std::optional<Cut> best;
  for (int64_t each = most_each; !best; each /= 2) {
    const auto consider = [&](std::size_t across, int64_t strips) {
      const Cut cut{axes, lanes, each, across, strips};
      if (cut.boxes().shared_bytes > most_shared_bytes) return;
      if (!best || cut.instructions() < best->instructions()) best = cut;
    };
    consider(axes.size(), 1);
    if (best && best->instructions() < hidden_instructions * static_cast<double>(packs)) break;
    for (std::size_t across = 1; across < axes.size(); ++across) {
      for (int64_t strips = 2; strips <= std::min(axes[across].extent, most_strips); ++strips) {
        consider(across, strips);
      }
    }
  }
  return best->boxes();
}

}  // namespace sailfin::impl::gpu
