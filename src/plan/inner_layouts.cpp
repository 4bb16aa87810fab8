// Tensors that meet in an operation should share a layout, and only convolutions change one for
// free. So the graph falls into regions with convolutions between them, and each region gets one.
#include "plan/inner_layouts.hpp"

#include <numeric>

#include "ops/operations.hpp"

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

/// Not those that broadcast from a lower rank.
std::vector<std::size_t> image_edges(const Graph& graph, const Operation& operation) {
  std::vector<std::size_t> edges;
  std::size_t rank = 0;
  for (std::size_t port = 0; port < operation.ports().size(); ++port) {
    if (!operation.has(port) || operation.spec().ports[port].role == PortRole::weights) continue;
    edges.push_back(graph.edge_of(operation.tensor(port)));
    rank = std::max(rank, operation.tensor(port).rank());
  }
  std::erase_if(edges, [&](std::size_t edge) { return graph.edges()[edge].tensor->rank() < rank; });
  return edges;
}

bool flattens_pixels(const Operation& operation) {
  if (operation.spec().kind != SAILFIN_RESHAPE) return false;
  const Dims& from = operation.tensor(0).extents;
  const Dims& to = operation.tensor(1).extents;
  return from.size() > 3 && to.size() == 3 && from[0] == to[0] && from[1] == to[1];
}

std::vector<bool> edges_to_make_channels_last(const Graph& graph) {
  const std::span<const Graph::Edge> edges = graph.edges();
  Regions regions{edges.size()};
  Regions rigid{edges.size()};  // Joined by kernels that are slow on mixed layouts.
  std::vector<std::array<std::size_t, 2>> convolutions;
  for (const auto& operation : graph.operations()) {
    const Layouts layouts = traits(*operation).layouts;
    std::vector<std::size_t> images = image_edges(graph, *operation);
    if (layouts == Layouts::converts) {
      convolutions.push_back({images.front(), images.back()});
    } else if (layouts != Layouts::unrelated) {
      if (layouts == Layouts::needs_one) rigid.join(images);
      std::erase_if(images, [&](std::size_t edge) { return !edges[edge].is_virtual; });
      regions.join(images);
    }
  }

  // A convolution by itself would only gain two transpositions.
  std::vector<int> neighbours(edges.size());
  for (const auto& sides : convolutions) {
    for (const std::size_t edge : sides) neighbours[regions.of(edge)] += edges[edge].is_virtual;
  }
  // What moves the channels last is a view of such an image, as a layer norm's or a product's is.
  // Its pixels may be flattened first, as a transformer's tokens are.
  std::vector<std::size_t> unflattened(edges.size());
  std::iota(unflattened.begin(), unflattened.end(), 0);
  for (const auto& operation : graph.operations()) {
    if (flattens_pixels(*operation))
      unflattened[graph.edge_of(operation->tensor(1))] = graph.edge_of(operation->tensor(0));
    const Dims* axes = operation->attributes().dims(SAILFIN_PERMUTATION_AXES);
    if (axes != nullptr && axes->size() > 2 && axes->back() == 1)
      ++neighbours[regions.of(unflattened[graph.edge_of(operation->tensor(0))])];
  }
  std::vector<bool> is_wanted(edges.size());
  for (const auto& [x, y] : convolutions) {
    if (neighbours[regions.of(x)] > 1 || neighbours[regions.of(y)] > 1)
      is_wanted[regions.of(x)] = is_wanted[regions.of(y)] = true;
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

}  // namespace

std::shared_ptr<const Graph> with_chosen_layouts(const Graph& graph) {
  const std::vector<bool> chosen = edges_to_make_channels_last(graph);
  std::vector<std::shared_ptr<const Operation>> operations;
  for (const auto& operation : graph.operations()) {
    Ports ports = operation->ports();
    for (std::optional<Tensor>& tensor : ports) {
      if (tensor && chosen[graph.edge_of(*tensor)])
        tensor->strides = channels_last_strides(tensor->extents);
    }
    operations.push_back(ports == operation->ports()
                             ? operation
                             : Operation::make(operation->spec(), operation->attributes(), ports));
  }
  return std::make_shared<Graph>(std::move(operations), graph.virtual_uids());
}

}  // namespace sailfin::impl
