#include "plan/casts.hpp"

#include <algorithm>

namespace sailfin::impl {
namespace {

/// A batch's results are alive together, and should still be cached when they are read.
constexpr int64_t most_batch_bytes = 16 << 20;
/// Holding less than this is not worth another launch.
constexpr int64_t least_split_bytes = 1 << 20;

int64_t result_bytes(const Cast& cast) { return cast.elements * size_of(cast.to); }

bool is_plain(const Tensor& tensor) {
  return tensor.reach().begin == 0 && tensor.reach().end == tensor.elements() &&
         !tensor.may_overlap_itself() && !tensor.on_host && tensor.alignment >= default_alignment;
}

std::optional<Cast> cast_of(const Chain& chain) {
  if (chain.operands.size() != 2 || chain.instructions.size() != 1 || chain.stores.size() != 1 ||
      chain.compute != DType::f32)
    return std::nullopt;
  const Tensor& from = chain.operands[0];
  const Tensor& to = chain.operands[1];
  if (size_of(from.type) == size_of(to.type) || !is_plain(from) || !is_plain(to) ||
      from.extents != to.extents || !from.has_layout_of(to))
    return std::nullopt;
  return Cast{from.type, to.type, to.elements()};
}

}  // namespace

std::vector<Stage> batch_casts(std::vector<Stage> stages, const Graph& graph,
                               const Lowered& lowered) {
  const auto is_input = [&](std::size_t value) {
    const std::size_t storage = lowered.values[value].storage;
    return storage < lowered.edges && !graph.edges()[storage].is_written;
  };
  const auto batchable = [&](const Stage& stage) {
    const bool reads_input =
        stage.anchor == nullptr && stage.chain && is_input(stage.chain->values[0]);
    const std::optional<Cast> cast = reads_input ? cast_of(stage.chain->chain) : std::nullopt;
    return cast && result_bytes(*cast) <= most_batch_bytes ? cast : std::nullopt;
  };
  int64_t all_bytes = 0;
  for (const Stage& stage : stages) {
    if (const std::optional<Cast> cast = batchable(stage)) all_bytes += result_bytes(*cast);
  }
  // A network's last weights are its largest, and need not lie beside its first, largest images.
  const int64_t enough_bytes = std::max(all_bytes / 2, least_split_bytes);

  std::vector<Stage> batched;
  std::optional<std::size_t> open;
  int64_t bytes = 0;
  for (Stage& stage : stages) {
    const std::optional<Cast> cast = batchable(stage);
    if (!cast || !stage.chain) {
      batched.push_back(std::move(stage));
      continue;
    }
    const auto fits = [&](const std::vector<BuiltCast>& batch) {
      return batch.size() < Cast::most_in_batch && batch[0].cast.from == cast->from &&
             batch[0].cast.to == cast->to && bytes < enough_bytes &&
             bytes + result_bytes(*cast) <= most_batch_bytes;
    };
    if (!open || !fits(batched[*open].casts)) {
      open = batched.size();
      batched.emplace_back();
      bytes = 0;
    }
    bytes += result_bytes(*cast);
    batched[*open].casts.push_back({*cast, std::move(*stage.chain)});
  }
  return batched;
}

}  // namespace sailfin::impl
