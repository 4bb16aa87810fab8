#include "plan/bindings.hpp"

#include <algorithm>

namespace sailfin::impl {

Bindings::Bindings(const Graph& graph, const Lowered& lowered,
                   std::span<const std::vector<Use>> stages)
    : graph_{graph}, lowered_{lowered}, stages_{stages}, memory_{lowered, stages} {
  footprints_.reserve(graph.edges().size());
  for (const Graph::Edge& edge : graph.edges()) {
    const Tensor& tensor = *edge.tensor;
    const Reach reach = tensor.reach();
    footprints_.push_back(
        {byte_reach(tensor), tensor.opaque || reach.end - reach.begin <= tensor.elements()});
  }
}

bool Bindings::is_given(std::size_t value) const {
  const std::size_t storage = lowered_.values[value].storage;
  return storage < lowered_.edges && !graph_.edges()[storage].is_written;
}

void Bindings::resolve(std::span<const sailfin_binding> bindings, std::span<void*> addresses,
                       std::span<std::size_t> room) const {
  const auto edges = graph_.edges();
  for (const auto& [uid, data] : bindings) {
    const auto edge = graph_.find_edge(uid);
    if (!edge) reject("uid {} is bound, but no operation of the graph has such a tensor", uid);
    const Tensor& tensor = *edges[*edge].tensor;
    if (edges[*edge].is_virtual)
      reject("{} is virtual, so it cannot be bound; make it an output of the graph",
             tensor.describe());
    if (addresses[*edge] != nullptr && addresses[*edge] != data) {
      reject("{} is bound twice", tensor.describe());
    }
    addresses[*edge] = data;
  }
  std::size_t count = 0;
  for (std::size_t i = 0; i < edges.size(); ++i) {
    const Tensor& tensor = *edges[i].tensor;
    if (footprints_[i].bytes.end == 0 || edges[i].is_virtual) continue;
    if (addresses[i] == nullptr)
      reject("{} is not empty, but its pointer is null or missing", tensor.describe());
    if (!is_aligned(addresses[i], static_cast<std::size_t>(tensor.alignment))) {
      reject("{} at {} is misaligned: its descriptor promises an alignment of {} bytes",
             tensor.describe(), addresses[i], tensor.alignment);
    }
    room[count++] = i;
  }

  const auto at = [&](std::size_t edge, int64_t offset) {
    return reinterpret_cast<std::uintptr_t>(addresses[edge]) + static_cast<std::uintptr_t>(offset);
  };
  const auto begin = [&](std::size_t edge) { return at(edge, footprints_[edge].bytes.begin); };
  std::ranges::sort(room.first(count), {}, begin);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uintptr_t end = at(room[i], footprints_[room[i]].bytes.end);
    for (std::size_t j = i + 1; j < count && begin(room[j]) < end; ++j) {
      check_apart(room[i], room[j], addresses);
      check_apart(room[j], room[i], addresses);
    }
  }
}

void* Bindings::address_of(const Use& use, std::span<void* const> addresses,
                           void* workspace) const {
  if (use.value == no_value) return nullptr;
  const Value& value = lowered_.values[use.value];
  const bool is_virtual = lowered_.values[value.storage].is_virtual;
  auto* const base = static_cast<std::byte*>(is_virtual ? workspace : addresses[value.storage]);
  return base == nullptr ? nullptr
                         : base + memory_.lifetimes[value.storage].workspace_offset + value.offset;
}

bool Bindings::may_take_over(std::size_t written, std::size_t input) const {
  const Tensor& a = lowered_.values[written].tensor;
  const Tensor& b = lowered_.values[input].tensor;
  const std::size_t stage = memory_.lifetimes[written].first_write;
  const Lifetime& theirs = memory_.lifetimes[input];
  if (theirs.first_write != Lifetime::never || theirs.last_use > stage ||
      size_of(a.type) != size_of(b.type) || !a.has_layout_of(b))
    return false;
  return theirs.last_use < stage ||
         std::ranges::all_of(
             stages_[stage],
             [&](const Use& use) {
               const std::size_t storage =
                   use.value == no_value ? no_value : lowered_.values[use.value].storage;
               return use.is_elementwise || (storage != written && storage != input);
             });
}

/// Their ranges of addresses meet.
void Bindings::check_apart(std::size_t written, std::size_t other,
                           std::span<void* const> addresses) const {
  if (memory_.lifetimes[written].first_write == Lifetime::never) return;
  // Slices of one buffer may interleave without touching, so only a certain overlap is refused.
  if (addresses[written] == addresses[other]
          ? may_take_over(written, other)
          : !footprints_[written].is_dense || !footprints_[other].is_dense)
    return;
  reject("{} is written, but its memory overlaps {}", graph_.edges()[written].tensor->describe(),
         graph_.edges()[other].tensor->describe());
}

}  // namespace sailfin::impl
