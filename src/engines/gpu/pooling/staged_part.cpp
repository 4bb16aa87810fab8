#include "engines/gpu/pooling/staged_part.hpp"

#include <algorithm>
#include <array>

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t chunk_bytes = 16;

/// Returns the bytes that it holds. Only a final layout needs its dividers, which are slow to make.
int64_t describe_slot(const PoolTask& task, const Tensor& tensor, const Dims& spans,
                      std::size_t run_index, bool is_final, sf::StagedSlot& staged) {
  int64_t global_step = size_of(tensor.type);
  int64_t held = global_step;
  int64_t runs = 1;
  for (std::size_t i = task.rank() + 1; i-- > 0;) {
    const int64_t extent = i == 0 ? task.planes() : tensor.extents[1 + i];
    const int64_t spanned = spans[i] == StagedPart::whole ? extent : spans[i];
    const int64_t count = i == 0 ? spanned : std::min(spanned, extent);
    // Runs lie a chunk apart, so that rounding a load outwards never touches the next one.
    if (i < run_index) held += chunk_bytes + ((global_step - held) & (chunk_bytes - 1));
    staged.global_steps[i] = global_step;
    staged.shared_steps[i] = static_cast<int>(held);
    staged.extents[i] = static_cast<int>(extent);
    staged.counts[i] = static_cast<int>(spanned);
    if (i < task.rank() && is_final) staged.run_counts[i] = divider(i < run_index ? count : 1);
    if (i < run_index) runs *= count;
    held *= count;
    global_step *= extent;
  }
  staged.bytes = global_step;
  staged.runs = static_cast<int>(runs);
  return held;
}

}  // namespace

int64_t StagedPart::lay_out(const PoolTask& task, sf::PoolStagedArguments* arguments,
                            int64_t warps) const {
  std::array<int64_t, 2> ends{sf::pool_signal_bytes, sf::pool_signal_bytes};
  int64_t earlier_runs = 0;
  for (std::size_t slot = 0; slot < task.slots.size(); ++slot) {
    const auto& entry = task.slots.at(slot);
    if (!entry) continue;
    sf::StagedSlot unused;
    sf::StagedSlot& staged = arguments != nullptr ? arguments->slots[slot] : unused;
    const Dims& spans = task.is_source(slot) ? sources : results;
    const int64_t bytes =
        describe_slot(task, entry->tensor, spans, run_index, arguments != nullptr, staged);
    int64_t& end = ends.at(results_overwrite_sources && !task.is_source(slot) ? 1 : 0);
    staged.first_warp = static_cast<int>(earlier_runs % warps);
    staged.shared_offset = static_cast<int>(end);
    earlier_runs += staged.runs;
    end += round_up(bytes, chunk_bytes) + chunk_bytes;
  }
  if (arguments != nullptr) {
    arguments->planes = static_cast<int>(task.planes());
    arguments->tile_planes = static_cast<int>(sources[0]);
    arguments->run_index = static_cast<int>(run_index);
  }
  return std::max(ends[0], ends[1]);
}

}  // namespace sailfin::impl::gpu
