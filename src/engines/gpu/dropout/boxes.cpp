// Chooses the boxes of kernels/dropout/boxes.cu, and lays out their flags.
#include "engines/gpu/dropout/boxes.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <span>

#include "engines/gpu/recipe.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t draw_elements = 8;
/// With more, too few blocks fit on a multiprocessor. A pack for each thread never needs as much.
constexpr int64_t most_shared_bytes = int64_t{32} * 1024;
/// For each pack, an H200 runs about so many in the time that memory takes.
constexpr double hidden_instructions = 200;
/// And so many turns of shared memory for each warp, besides those of the packs themselves.
constexpr double hidden_bank_turns = 48;
/// In strips of so many packs, memory would take twice as long: they split sectors and pages.
constexpr double slow_strip_packs = 15;
/// The search ends at a cut that is no slower.
constexpr double good_time = 1.08;

/// The size of the fewest equal parts of an extent that are no larger than `most`.
int64_t even_part(int64_t extent, int64_t most) { return ceil_div(extent, ceil_div(extent, most)); }

/// The longer of two times hides all but a share of the shorter.
double overlapped(double a, double b, double exposed) {
  return std::max(a, b) + (exposed * std::min(a, b));
}

/// An axis of the tensor, and what a box has of it.
struct Side : DropoutAxis {
  int64_t size = 1;
  int64_t flags = 0;

  [[nodiscard]] int64_t boxes() const { return ceil_div(extent, size); }
};

sf::BoxAxes box_axes(std::span<const Side> sides, int64_t DropoutAxis::* step = &Side::noise) {
  sf::BoxAxes axes{};
  for (std::size_t i = 0; i < sides.size(); ++i) {
    if (i > 0) axes.inner[axes.inner_count++] = axes.last;
    axes.last = {divider(sides[i].size), sides[i].*step, static_cast<int>(sides[i].flags)};
  }
  return axes;
}

int64_t flag_of(const sf::BoxAxes& axes, int64_t item) {
  int64_t flag = 0;
  for (const auto& axis : std::span{axes.inner}.first(static_cast<std::size_t>(axes.inner_count))) {
    flag += item % axis.items.value * axis.flags;
    item /= axis.items.value;
  }
  return flag + (item * axes.last.flags);
}

int64_t volume(std::span<const Side> sides) {
  return std::transform_reduce(sides.begin(), sides.end(), int64_t{1}, std::multiplies{},
                               [](const Side& side) { return side.size; });
}

/// A box has `steps` steps along axis `across`, and all of each axis that has its bit in `whole`.
/// Each combination of them starts a strip.
struct Choice {
  int threads;
  int64_t packs_each;
  std::size_t across;
  int64_t steps = 1;
  unsigned whole = 0;
  bool spreads = false;  ///< Flags are spread over the banks, though they then cost more to draw.
};

class Cut {
 public:
  Cut(const DropoutAxes& axes, int64_t lanes, const Choice& choice)
      : rank_{axes.size()}, lanes_{lanes} {
    for (std::size_t i = 0; i < rank_; ++i) sides_.at(i) = {axes[i]};
    int64_t strips = 1;
    for (std::size_t i = 0; i < rank_; ++i) {
      if ((choice.whole >> i & 1U) == 0) continue;
      strips *= sides_.at(i).size = axes[i].extent;
      across_.push_back(i);
    }
    strips *= sides_.at(choice.across).size = choice.steps;
    across_.push_back(choice.across);
    boxes_.threads = choice.threads;
    // Teams start at a cache line, or at a sector if they are small.
    const int64_t line = choice.threads / strips >= 32 ? 8 : 2;
    const int64_t team = choice.threads / strips / line * line;
    const int64_t longest = ((team * choice.packs_each) - line) * lanes;
    while (along_ + 1 < std::ranges::min(across_) && axes[along_ + 1].out <= longest) {
      sides_.at(along_).size = axes[along_].extent;
      ++along_;
    }
    sides_.at(along_).size = even_part(axes[along_].extent, longest / axes[along_].out);
    lay_out_flags(choice.spreads);
    set_strips(team, line);
    set_rows();
    set_grid();
    set_time(axes.back().out * axes.back().extent, choice.packs_each);
  }

  [[nodiscard]] const Boxes& boxes() const { return boxes_; }

 private:
  void lay_out_flags(bool spreads) {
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
      if (spreads && run % 4 == 0 && varying[joined]->out < varying[joined - 1]->out) break;
      varying[joined]->flags = run;
      run *= varying[joined]->size;
    }
    const auto others = std::span{varying}.subspan(joined);
    for (const Side* side : others) starts |= side->noise;
    const int64_t early = draw_elements - (starts & -starts);
    const int64_t draws = ceil_div(early + run, draw_elements);

    // An odd pitch spreads over the banks. One that keeps draws aligned makes each one store.
    bool is_aligned = true;
    int64_t bytes = (draws * draw_elements) + early;
    InlineVector<Side, max_rank> runs;
    for (Side* side : others) {
      side->flags =
          spreads && side->noise % 2 == 0 ? bytes | 1 : bytes + ((side->noise - bytes) & 7);
      is_aligned = is_aligned && (side->flags - side->noise) % draw_elements == 0;
      bytes = side->flags * side->size;
      runs.push_back(*side);
    }
    sf::BoxArguments& a = boxes_.arguments;
    const int64_t turns = ceil_div(draws, std::max<int64_t>(boxes_.threads / volume(runs), 1));
    const int64_t team = ceil_div(draws, turns);
    a.run_length = static_cast<int>(run);
    a.run_team = divider(team);
    a.runs = box_axes(runs);
    a.run_members = static_cast<int>(team * volume(runs));
    run_instructions_ = 36 + (17 * a.runs.inner_count) + ((is_aligned ? 72 : 85) * turns);
    a.rows_start =
        sf::box_flags_start + (2 * sf::box_margin) + static_cast<int>(ceil_div(bytes, 4) * 4);
  }

  void set_strips(int64_t team, int64_t line) {
    const Side& along = sides_.at(along_);
    InlineVector<Side, max_rank> across;
    for (const std::size_t i : across_) across.push_back(sides_.at(i));
    sf::BoxArguments& a = boxes_.arguments;
    a.strip_length = static_cast<int>(along.size * along.out);
    a.all_length = along.extent * along.out;
    a.strips = static_cast<int>(volume(across));
    a.all_strips = a.strips / across.back().size * across.back().extent;
    a.across = box_axes(across, &Side::out);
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
    add(sides_.at(across_.back()));
    for (std::size_t i = along_ + 1; i < rank_; ++i) {
      if (i != across_.back() && sides_.at(i).boxes() > 1) add(sides_.at(i));
    }
  }

  /// The most words of one bank that a warp reads at once, for the first lanes of its first packs.
  [[nodiscard]] int bank_conflicts() const {
    const sf::BoxArguments& a = boxes_.arguments;
    std::array<int64_t, 32> words{};
    for (int64_t thread = 0; thread < std::ssize(words); ++thread) {
      const int64_t strip = thread / a.team.value;
      const int64_t along = thread % a.team.value * lanes_;
      if (strip >= a.strips || along >= a.strip_length) continue;
      const int64_t flag = flag_of(a.across, strip) + flag_of(a.rows, along / a.row_length.value) +
                           flag_of(a.columns, along % a.row_length.value);
      words.at(static_cast<std::size_t>(thread)) = flag / 4;
    }
    std::ranges::sort(words);
    std::array<int, 32> banks{};
    for (const int64_t word : std::span{words.begin(), std::ranges::unique(words).begin()})
      ++banks.at(static_cast<std::size_t>(word % 32));
    return std::ranges::max(banks);
  }

  /// Counted from the kernel's code for sm_90.
  [[nodiscard]] int64_t instructions() const {
    const sf::BoxArguments& a = boxes_.arguments;
    const auto in_warps = [](int64_t threads) { return ceil_div(threads, 32) * 32; };
    const int64_t team = a.team.value;
    const int64_t packs = ceil_div(a.strip_length + (a.line_mask / 2), team * lanes_);
    const bool one_row = a.row_count == 1 && a.period.value == 1;
    const int64_t per_pack = one_row ? 12 + (11 * lanes_ / 2) : 22 + (15 * lanes_ / 2);
    return (int64_t{boxes_.threads} * (220 + (17 * a.across.inner_count))) +
           (in_warps(team * a.strips) *
            ((per_pack * packs) + (40 * ceil_div(3 * lanes_ / 2, team)))) +
           (in_warps(a.run_members) * run_instructions_) +
           (in_warps(a.row_count) * (15 + (15 * a.rows.inner_count)));
  }

  void set_time(int64_t elements, int64_t packs_each) {
    const double packs = static_cast<double>(elements) / static_cast<double>(lanes_ * boxes_.count);
    const double work =
        overlapped(static_cast<double>(instructions()) / packs / hidden_instructions,
                   static_cast<double>(lanes_ * bank_conflicts()) / hidden_bank_turns, 0.1);
    const double shortness = slow_strip_packs * boxes_.arguments.strips / packs;
    // A box with room to spare has fewer loads under way.
    const double spare = (static_cast<double>(boxes_.threads * packs_each) / packs) - 1;
    const double memory = 1 + (shortness * shortness) + (0.05 * spare);
    // Fewer, larger blocks hide less.
    const double exposed = 0.05 + (0.05 * boxes_.threads / sf::dropout_threads);
    boxes_.time = overlapped(work, memory, exposed);
  }

  std::array<Side, max_rank + 1> sides_{};  ///< Past the tensor's rank, they have one element.
  std::size_t rank_;
  std::size_t along_ = 0;  ///< The last axis of a strip. It has all of those before.
  InlineVector<std::size_t, max_rank> across_;  ///< The axes that lead from strip to strip.
  int64_t lanes_;
  int64_t run_instructions_ = 0;  ///< Of one member of a run's team.
  Boxes boxes_;
};

/// Calls `consider` with each way to have several strips in a block of so many threads.
void choose_strips(const DropoutAxes& axes, int threads, int64_t each,
                   const std::function<void(const Choice&)>& consider) {
  const int64_t most_strips = threads / sf::box_least_team;
  for (unsigned whole = 0; whole < 1U << axes.size(); whole += 2) {
    // Short axes at the start of the noise make runs only together with the next.
    int64_t most_steps = most_strips;
    for (std::size_t i = 1; i < axes.size(); ++i) {
      if ((whole >> i & 1U) == 0) continue;
      const bool is_early = axes[i].noise > 0 && axes[i].noise < draw_elements;
      most_steps = is_early ? most_steps / axes[i].extent : 0;
    }
    for (std::size_t across = 1; across < axes.size(); ++across) {
      if ((whole >> across & 1U) != 0) continue;
      const int64_t extent = axes[across].extent;
      for (int64_t steps = 2; steps <= std::min(extent, most_steps); ++steps) {
        if (steps % 4 == 0 || steps == even_part(extent, steps))
          consider({threads, each, across, steps, whole});
      }
    }
  }
}

}  // namespace

Boxes cut_into_boxes(const DropoutAxes& axes, int64_t lanes, const GpuInfo& gpu) {
  // A small tensor ends sooner with less for each thread, and in more blocks.
  const int64_t packs = axes.back().out * axes.back().extent / lanes;
  const int64_t most_each =
      std::clamp<int64_t>(ceil_div(4 * packs, resident_threads(gpu)), 1, sf::box_packs_each);
  const int most_threads =
      packs >= 4 * resident_threads(gpu) ? sf::box_most_threads : sf::dropout_threads;
  std::optional<Boxes> best;
  const auto consider = [&](Choice choice) {
    for (const bool spreads : {false, true}) {
      choice.spreads = spreads;
      const Cut cut{axes, lanes, choice};
      if (cut.boxes().shared_bytes > most_shared_bytes) continue;
      if (!best || cut.boxes().time < best->time) best = cut.boxes();
    }
  };
  for (int64_t each = most_each; !best; each /= 2) {
    for (int threads = sf::dropout_threads; threads <= most_threads; threads += 64) {
      consider({threads, each, axes.size()});
      if (best && best->time <= good_time) return *best;
      choose_strips(axes, threads, each, consider);
    }
  }
  return *best;
}

}  // namespace sailfin::impl::gpu
