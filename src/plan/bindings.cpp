#include "plan/bindings.hpp"

#include <algorithm>

namespace sailfin::impl {

Bindings::Bindings(const Graph& graph) : graph_{&graph} {
  footprints_.reserve(graph.edges().size());
  for (const Graph::Edge& edge : graph.edges()) {
    const Tensor& tensor = *edge.tensor;
    const Reach reach = tensor.reach();
    const Reach bytes{reach.begin * size_of(tensor.type), reach.end * size_of(tensor.type)};
    const bool is_dense = tensor.opaque || reach.end - reach.begin <= tensor.elements();
    footprints_.push_back({bytes, is_dense, 0});
    if (!edge.is_virtual) continue;
    if (tensor.alignment > default_alignment) {
      reject("{} is virtual, so its alignment can be at most {}", tensor.describe(),
             default_alignment);
    }
    constexpr const char* what = "the workspace";
    const int64_t offset = checked_add(virtual_bytes_, default_alignment - bytes.begin - 1, what) /
                           default_alignment * default_alignment;
    footprints_.back().workspace_offset = offset;
    virtual_bytes_ =
        checked_add(checked_add(offset, bytes.end, what), default_alignment - 1, what) /
        default_alignment * default_alignment;
  }
}

PortEdges Bindings::add_step(const Operation& operation) {
  const std::span<const PortSpec> specs = operation.spec().ports;
  PortEdges edges;
  for (const auto& tensor : operation.ports()) {
    edges.push_back(tensor ? graph_->edge_of(*tensor) : no_edge);
  }
  for (std::size_t written = 0; written < edges.size(); ++written) {
    if (!operation.writes(written)) continue;
    for (std::size_t other = 0; other < edges.size(); ++other) {
      if (other == written || edges[other] == no_edge) continue;
      const bool may_coincide = specs[written].in_place_of == specs[other].id &&
                                operation.tensor(written).has_layout_of(operation.tensor(other));
      apart_.push_back({edges[written], edges[other], may_coincide});
    }
  }
  return edges;
}

void Bindings::resolve(std::span<const sailfin_binding> bindings, void* workspace,
                       std::span<void*> addresses) const {
  const auto edges = graph_->edges();
  for (const auto& [uid, data] : bindings) {
    const auto edge = graph_->find_edge(uid);
    if (!edge) reject("uid {} is bound, but the graph has no such tensor", uid);
    const Tensor& tensor = *edges[*edge].tensor;
    if (edges[*edge].is_virtual) reject("{} is virtual, so it cannot be bound", tensor.describe());
    if (addresses[*edge] != nullptr && addresses[*edge] != data) {
      reject("{} is bound twice", tensor.describe());
    }
    addresses[*edge] = data;
  }
  for (std::size_t i = 0; i < edges.size(); ++i) {
    const Tensor& tensor = *edges[i].tensor;
    if (footprints_[i].bytes.end == 0) continue;
    if (edges[i].is_virtual) {
      addresses[i] = static_cast<char*>(workspace) + footprints_[i].workspace_offset;
    } else if (addresses[i] == nullptr) {
      reject("{} is not empty, but its pointer is null or missing", tensor.describe());
    } else if (!is_aligned(addresses[i], static_cast<std::size_t>(tensor.alignment))) {
      reject("{} at {} is misaligned: its descriptor promises an alignment of {} bytes",
             tensor.describe(), addresses[i], tensor.alignment);
    }
  }
  for (const EdgePair pair : apart_) check_apart(pair, addresses);
}

void Bindings::check_apart(EdgePair pair, std::span<void* const> addresses) const {
  const Footprint& a = footprints_[pair.written];
  const Footprint& b = footprints_[pair.other];
  if (a.bytes.end == 0 || b.bytes.end == 0) return;
  const auto distance =
      static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(addresses[pair.other]) -
                           reinterpret_cast<std::uintptr_t>(addresses[pair.written]));
  if (distance == 0 && pair.may_coincide) return;
  // Slices of one buffer may interleave without touching, so only a certain overlap is refused.
  const bool ranges_meet =
      distance < a.bytes.end - b.bytes.begin && distance > a.bytes.begin - b.bytes.end;
  if (distance == 0 || (ranges_meet && a.is_dense && b.is_dense)) {
    reject("{} is written, but its memory overlaps {}",
           graph_->edges()[pair.written].tensor->describe(),
           graph_->edges()[pair.other].tensor->describe());
  }
}

}  // namespace sailfin::impl
