// Launches for kernels/chain/rows.cu.
#include "engines/gpu/chain/rows.hpp"

#include <cstddef>

#include "engines/chain_passes.hpp"
#include "engines/gpu/chain/finish.hpp"
#include "engines/gpu/chain/items.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t least_threads = 128;
constexpr int64_t line_bytes = 128;
/// Of shared memory, by the driver for each block.
constexpr int64_t reserved_bytes = 1 << 10;
/// A block's rows of this size stay in the first-level cache, and take no longer than a launch.
constexpr int64_t small_tile_bytes = 32 << 10;
/// However badly these lie, a second launch would cost more.
constexpr int64_t few_elements = 1 << 18;
/// Each team has its own copy of a resident operand, which small teams pay more for than they gain.
constexpr int64_t least_team_for_residents = 16;

int64_t power_of_two_from(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

class RowPlanner {
 public:
  RowPlanner(const GpuInfo& gpu, const BoundChain& bound)
      : gpu_{gpu},
        bound_{bound},
        chain_{bound.chain},
        items_{bound},
        passes_{chain_},
        lanes_{items_.lanes},
        inner_is_kept_{items_.axes.inner_is_kept},
        sums_{std::ssize(chain_.reductions)} {
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      if (!is_whole(i) || !items_.moves(i) || !chain_.is_read(i)) continue;
      lanes_.staged[i] = can_stage(i);
      read_bytes_ += item_bytes(i);
      staged_bytes_ += lanes_.staged[i] ? item_bytes(i) : 0;
    }
    cut();
    if (!fits()) {
      lanes_.staged.reset();
      staged_bytes_ = 0;
    } else if ((sums_ > 0 || tiles() <= gpu.multiprocessors) && team_ >= least_team_for_residents) {
      // In one wave, they then arrive with the rows, and not a trip to the cache later.
      keep_parameters();
    }
  }

  [[nodiscard]] bool is_worthwhile() const {
    const int64_t tile_bytes = threads() * each_ * read_bytes_;
    if (sums_ > 0 && each_ > most_each()) return false;
    if (chain_.elements() <= few_elements && each_ <= 2 * most_each()) return true;
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      if (is_whole(i) && items_.moves(i) && !lanes_.packed[i]) return false;
    }
    // Short runs, as of a channels-last group, would waste much of each line.
    const int64_t run_bytes =
        items_.axes.inner().extent * size_of(chain_.operands[items_.axes.leader].type);
    if (run_bytes < line_bytes / 2 && (inner_is_kept_ || items_.axes.walked.size() > 1))
      return false;
    // While one block computes, another must be loading.
    const int64_t most_shared_bytes = gpu_.shared_bytes_per_multiprocessor / (sums_ > 0 ? 1 : 2);
    return tile_bytes <= small_tile_bytes ||
           (staged_bytes_ == read_bytes_ && shared_bytes() + reserved_bytes <= most_shared_bytes &&
            2 * tiles() >= gpu_.multiprocessors);
  }

  void add(Recipe& recipe) const {
    sf::RowArguments a{};
    a.chain = chain_arguments(bound_, lanes_);
    a.kept_items = items_.kept;
    a.tiles = tiles();
    a.walked_items = static_cast<int>(items_.walked);
    a.stage_bytes = static_cast<int>(stage_bytes());
    a.resident_offset = static_cast<int>(stages() * stage_bytes());
    a.exchange_offset = static_cast<int>(exchange_offset());
    items_.describe_axes(a.axes);
    const int64_t blocks = ceil_div(tiles(), rounds());
    Launch& launch = recipe.launches.emplace_back(
        Launch{"chain/rows.cu",
               text("sf::chain_rows<sf::RowShape<{}, {}, {}, {}>, {}>", items_.template_arguments(),
                    bits_below(across_), bits_below(team_), sums_ > 0 ? each_ : 0, programs()),
               launch_shape(blocks, threads(), shared_bytes()),
               argument_bytes(a),
               {}});
    bind_operands(launch, bound_, offsetof(sf::RowArguments, chain));
    if (sums_ > 0)
      add_finish(recipe, bound_, blocks, offsetof(sf::RowArguments, partials), items_.axes.walked,
                 1);
  }

 private:
  [[nodiscard]] bool is_whole(std::size_t operand) const {
    return chain_.operands[operand].extents == chain_.extents;
  }
  [[nodiscard]] int64_t item_bytes(std::size_t operand) const {
    return lanes_.count * size_of(chain_.operands[operand].type);
  }
  [[nodiscard]] bool can_stage(std::size_t operand) const {
    return lanes_.packed[operand] && item_bytes(operand) % default_alignment == 0;
  }
  [[nodiscard]] bool fits() const { return shared_bytes() <= gpu_.shared_bytes_per_block; }
  [[nodiscard]] int64_t threads() const { return across_ * team_; }
  [[nodiscard]] int64_t tiles() const { return ceil_div(items_.kept, across_); }

  /// Items for a thread. Sums over rows take registers for each, and the rest shared memory.
  [[nodiscard]] int64_t most_each() const {
    if (sums_ > 0) return inner_is_kept_ ? 8 : sums_ > 2 ? 2 : 4;
    return std::clamp<int64_t>((inner_is_kept_ ? 256 : 128) / std::max<int64_t>(read_bytes_, 1), 4,
                               16);
  }

  void cut() {
    const int64_t in_a_line =
        std::clamp<int64_t>(line_bytes / item_bytes(items_.axes.leader), 1, 32);
    const int64_t most_team = std::min(sf::row_threads / (inner_is_kept_ ? in_a_line : 1),
                                       power_of_two_from(items_.walked));
    // Single lanes are not staged, and one batch of loads should take them all.
    const bool has_single_lanes = lanes_.count == 1 && !inner_is_kept_;
    const int64_t each = has_single_lanes ? std::min<int64_t>(most_each(), 8) : most_each();
    team_ = std::max(power_of_two_from(ceil_div(items_.walked, each)),
                     inner_is_kept_ ? 1 : in_a_line / 2);
    // With several sums over rows, two warps measure a sixth faster than one.
    if (sums_ > 1 && team_ == gpu_.lanes) team_ *= 2;
    // Larger teams merge for longer, so they are only for filling the device.
    while (team_ < most_team && items_.kept * team_ < least_threads * gpu_.multiprocessors)
      team_ *= 2;
    team_ = std::min(team_, most_team);
    across_ = std::max(least_threads / team_, inner_is_kept_ ? in_a_line : 1);
    each_ = ceil_div(items_.walked, team_);
  }

  /// The rows that stream past would push them out of the little cache that the stages leave.
  void keep_parameters() {
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      const auto stays = [&](const ChainAxis& axis) { return axis.steps.at(i) == 0; };
      if (is_whole(i) || !items_.moves(i) || !chain_.is_read(i) || !can_stage(i) ||
          !std::ranges::all_of(items_.axes.kept, stays))
        continue;
      resident_bytes_ += item_bytes(i);
      lanes_.staged[i] = lanes_.resident[i] = fits();
      if (!lanes_.staged[i]) resident_bytes_ -= item_bytes(i);
    }
  }

  [[nodiscard]] int64_t stage_bytes() const { return threads() * each_ * staged_bytes_; }
  [[nodiscard]] int64_t stages() const { return sums_ > 0 || rounds() > 1 ? 2 : 1; }

  [[nodiscard]] int64_t exchange_offset() const {
    return stages() * stage_bytes() + threads() * each_ * resident_bytes_;
  }

  /// Tiles for each block. With sums over rows, one wave of blocks leaves the fewest partials.
  /// Otherwise a second tile only makes up for a first one that keeps too few bytes in flight.
  [[nodiscard]] int64_t rounds() const {
    if (sums_ == 0) {
      const int64_t waves = tiles() * threads() / resident_threads(gpu_);
      return each_ * staged_bytes_ <= 64 ? std::clamp<int64_t>(waves / 4, 1, 4) : 1;
    }
    const int64_t resident = std::clamp<int64_t>(
        gpu_.shared_bytes_per_multiprocessor / (shared_bytes() + reserved_bytes), 1,
        sf::row_threads / threads());
    return ceil_div(tiles(), resident * gpu_.multiprocessors);
  }

  /// Each thread has room to hand on its largest part.
  [[nodiscard]] int64_t shared_bytes() const {
    int64_t values = sums_ * (inner_is_kept_ ? 1 : lanes_.count);
    for (const Chain& pass : passes_.reducing) {
      const int64_t quantities = pass.moments ? 3 : std::ssize(pass.reductions);
      values = std::max(values, quantities * (inner_is_kept_ ? lanes_.count : 1));
    }
    return exchange_offset() + threads() * values * size_of(chain_.compute);
  }

  [[nodiscard]] std::string programs() const {
    const auto spell = [](const Chain& pass, const Lanes& lanes) {
      const bool is_empty = pass.instructions.empty();
      return is_empty ? std::string{"sf::NoChain"} : program_type({pass, 0}, lanes);
    };
    std::string reducing;
    for (const Chain& pass : passes_.reducing)
      reducing += (reducing.empty() ? "" : ", ") + spell(pass, lanes_);
    Lanes per_row = lanes_;
    if (!inner_is_kept_) per_row.count = 1;
    return text("sf::Steps<{}>, sf::Steps<{}>, {}, {}, {}", staged_steps(chain_, lanes_), reducing,
                spell(passes_.last, lanes_), spell(passes_.per_row, per_row), passes_.totals);
  }

  const GpuInfo& gpu_;
  const BoundChain& bound_;
  const Chain& chain_;
  Items items_;
  ChainPasses passes_;
  Lanes lanes_;
  bool inner_is_kept_;
  int64_t sums_;            ///< Over the rows.
  int64_t read_bytes_ = 0;  ///< For one item, as is the next.
  int64_t staged_bytes_ = 0;
  int64_t resident_bytes_ = 0;
  int64_t team_ = 1;
  int64_t across_ = 1;
  int64_t each_ = 1;
};

}  // namespace

void add_rows(Recipe& recipe, const GpuInfo& gpu, const BoundChain& bound) {
  RowPlanner{gpu, bound}.add(recipe);
}

bool takes_rows(const Chain& chain, const Device& device) {
  const BoundChain bound{chain, 0};
  return RowPlanner{device.gpu->info(), bound}.is_worthwhile();
}

}  // namespace sailfin::impl::gpu
