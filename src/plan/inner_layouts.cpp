// Tensors that meet in an operation should share a layout, and only convolutions change one for
// free. So the graph falls into regions with convolutions between them, and each region gets one.
#include "plan/inner_layouts.hpp"

#include <numeric>

#include "ops/convolution.hpp"

namespace sailfin::impl {
namespace {

/// Disjoint sets of edges.
class Regions {
 public:
  explicit Regions(std::size_t edges) : parents_(edges) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::size_t of(std::size_t edge) {
    while (parents_[edge] != edge) edge = parents_[edge] = parents_[parents_[edge]];
    return edge;
  }

  void join(std::span<const std::size_t> edges) {
    for (const std::size_t edge : edges) parents_[of(edge)] = of(edges.front());
  }

 private:
  std::vector<std::size_t> parents_;
};

/// Those of its tensors that have the rank of its first.
std::vector<std::size_t> image_edges(const Graph& graph, const Operation& operation) {
  std::vector<std::size_t> edges;
  for (const auto& tensor : operation.ports()) {
    if (!tensor) continue;
    if (edges.empty() || tensor->rank() == graph.edges()[edges.front()].tensor->rank())
      edges.push_back(graph.edge_of(*tensor));
  }
  return edges;
}

}  // namespace

std::vector<bool> edges_to_make_channels_last(const Graph& graph) {
  const std::span<const Graph::Edge> edges = graph.edges();
  Regions regions{edges.size()};
  Regions rigid{edges.size()};  // Joined by kernels that are slow on mixed layouts.
  std::vector<std::array<std::size_t, 2>> convolutions;
  for (const auto& operation : graph.operations()) {
    const sailfin_kind kind = operation->spec().kind;
    if (kind >= SAILFIN_CONVOLUTION_FPROP && kind <= SAILFIN_CONVOLUTION_WGRAD) {
      const auto& convolution = static_cast<const Convolution&>(*operation);
      convolutions.push_back(
          {graph.edge_of(convolution.wide()), graph.edge_of(convolution.narrow())});
    } else if (kind != SAILFIN_RESHAPE && kind != SAILFIN_WEIGHT_PACKING) {
      std::vector<std::size_t> images = image_edges(graph, *operation);
      if (kind < SAILFIN_CONVOLUTION_FPROP) rigid.join(images);
      std::erase_if(images, [&](std::size_t edge) { return !edges[edge].is_virtual; });
      regions.join(images);
    }
  }

  // A convolution by itself would only gain two transpositions.
  std::vector<int> neighbours(edges.size());
  for (const auto& sides : convolutions) {
    for (const std::size_t edge : sides) neighbours[regions.of(edge)] += edges[edge].is_virtual;
  }
  std::vector<bool> is_wanted(edges.size());
  for (const auto& [wide, narrow] : convolutions) {
    if (neighbours[regions.of(wide)] > 1 || neighbours[regions.of(narrow)] > 1)
      is_wanted[regions.of(wide)] = is_wanted[regions.of(narrow)] = true;
  }

  std::vector<bool> is_pinned(edges.size());
  for (std::size_t edge = 0; edge < edges.size(); ++edge) {
    if (!edges[edge].is_virtual && !edges[edge].tensor->is_channels_last())
      is_pinned[rigid.of(edge)] = true;
  }
  std::vector<bool> chosen(edges.size());
  for (std::size_t edge = 0; edge < edges.size(); ++edge) {
    chosen[edge] =
        edges[edge].is_virtual && is_wanted[regions.of(edge)] && !is_pinned[rigid.of(edge)];
  }
  return chosen;
}

}  // namespace sailfin::impl
