// Launches for kernels/chain/map.cu and finish.cu.
#include "engines/gpu/chain/map.hpp"

#include <cstddef>

#include "engines/gpu/chain/finish.hpp"
#include "engines/gpu/chain/items.hpp"
#include "engines/gpu/chain/rows.hpp"
#include "engines/gpu/chain/to_planes.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Longer sums in one thread would lose accuracy.
constexpr int64_t longest_run = 1024;

class MapPlanner {
 public:
  MapPlanner(Recipe& recipe, const GpuInfo& gpu, const BoundChain& bound)
      : recipe_{recipe},
        gpu_{gpu},
        bound_{bound},
        chain_{bound.chain},
        items_{bound},
        reduces_{chain_.reduced() != nullptr} {
    choose_batch();
    a_.chain = chain_arguments(bound, lanes_);
    a_.kept_items = items_.kept;
    a_.walked_items = items_.walked;
    a_.group = divider(axes_.group);
    items_.describe_axes(a_.axes);
    cut();
  }

  void add() {
    const int64_t wide = size_of(chain_.compute);
    const int64_t quantities = chain_.moments ? 3 : std::ssize(chain_.reductions);
    const int64_t threads = int64_t{a_.across} * a_.down;
    Launch& launch = recipe_.launches.emplace_back(
        Launch{"chain/map.cu",
               text("sf::chain_map<{}, {}, {}>", program_type(bound_, lanes_),
                    items_.template_arguments(), batch_),
               launch_shape(a_.columns.value * a_.splits, threads,
                            threads * quantities * (axes_.inner_is_kept ? lanes_.count : 1) * wide),
               argument_bytes(a_),
               {}});
    bind_operands(launch, bound_, offsetof(sf::MapArguments, chain));
    if (reduces_) add_finish(recipe_, bound_, a_.splits, offsetof(sf::MapArguments, partials));
  }

 private:
  void choose_batch() {
    const int64_t lanes = lanes_.count;
    int64_t loaded_bytes = 0;
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      if (items_.moves(i) && chain_.is_read(i))
        loaded_bytes += std::max<int64_t>(lanes * size_of(chain_.operands[i].type), 8);
    }
    // Enough loads in flight to keep memory busy, and few enough to fit beside the steady values.
    const bool is_heavy = chain_.instructions.size() * static_cast<std::size_t>(lanes) > 256 ||
                          axes_.walked.size() > 2 || bound_.copies.count > 0;
    batch_ = is_heavy ? 1 : std::clamp<int64_t>(128 / std::max<int64_t>(loaded_bytes, 1), 1, 8);
  }

  void cut() {
    const int64_t threads = reduces_ ? 256 : 128;
    const int64_t kept = a_.kept_items;
    const int64_t walked = std::max<int64_t>(a_.walked_items, 1);
    // Few items across leave a reduction few splits to merge.
    const int64_t widest = !axes_.inner_is_kept ? 1 : reduces_ ? 16 : 32;
    const int64_t most_across =
        std::max(kept < 2 * widest ? kept : widest, threads / ceil_div(walked, batch_));
    const int64_t columns = ceil_div(kept, most_across);
    const int64_t across = ceil_div(kept, columns);
    const int64_t down = std::min(threads / across, walked);
    const int64_t resident = int64_t{gpu_.multiprocessors} * (reduces_ ? 2 : 8);
    const int64_t rows = ceil_div(walked, down);
    const int64_t most_rounds = reduces_ ? longest_run / batch_ : 1;
    int64_t splits = std::clamp<int64_t>(resident / columns, 1, rows);
    // One wave of long walks that leaves the device half empty is worse than several waves.
    if (reduces_ && (columns > resident || 6 * columns * splits < 5 * resident))
      splits = std::max(splits, std::min(ceil_div(4 * resident, columns), rows / (4 * batch_)));
    const int64_t rounds = std::min(ceil_div(rows, splits * batch_), most_rounds);
    const bool is_one_wave = rounds * batch_ * splits >= rows;
    if (!is_one_wave) splits = ceil_div(rows, rounds * batch_);
    // Either way, memory is passed through in order.
    a_.split_step = is_one_wave ? down : down * batch_ * rounds;
    a_.batch_step = is_one_wave ? down * splits : down;
    a_.round_step = a_.batch_step * batch_;
    a_.inner_threads = divider(axes_.inner_is_kept ? across : down);
    a_.columns = divider(columns);
    a_.across = static_cast<int>(across);
    a_.down = static_cast<int>(down);
    a_.splits = static_cast<int>(std::min(splits, max_blocks));
    a_.rounds = static_cast<int>(rounds);
  }

  Recipe& recipe_;
  const GpuInfo& gpu_;
  const BoundChain& bound_;
  const Chain& chain_;
  Items items_;
  const ChainAxes& axes_ = items_.axes;
  const Lanes& lanes_ = items_.lanes;
  bool reduces_;
  int64_t batch_ = 1;
  sf::MapArguments a_{};
};

}  // namespace

void add_map(Recipe& recipe, const GpuInfo& gpu, const BoundChain& bound) {
  MapPlanner{recipe, gpu, bound}.add();
}

Candidate run_chain(const Chain& chain, const Device& device) {
  Recipe recipe{.variant = std::string{chain.variant()}};
  if (!add_map_to_planes(recipe, device.gpu->info(), chain))
    (chain.rows ? add_rows : add_map)(recipe, device.gpu->info(), {chain, 0});
  return candidate_for(std::move(recipe), device, widened_guarantees(chain.compute));
}

}  // namespace sailfin::impl::gpu
