#include "precompile/resizable_graph.hpp"

#include "ops/graph_json.hpp"
#include "ops/resizable_graph.hpp"

namespace sailfin::cli {

ResizableGraph::ResizableGraph(const Graph& graph)
    : graph_{std::make_shared<impl::ResizableGraph>(impl::from_json(graph.json()))} {}

Graph ResizableGraph::at(Sizes& sizes) const {
  return Graph::from_json(impl::to_json(*graph_->at(sizes), impl::JsonStyle::one_line));
}

}  // namespace sailfin::cli
