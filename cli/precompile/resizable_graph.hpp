// The library's resizing, which the C interface does not offer, for the frontend's graphs.
#pragma once

#include <memory>

#include "ops/sizes.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::impl {
class ResizableGraph;
}

namespace sailfin::cli {

using impl::Sizes;

class ResizableGraph {
 public:
  explicit ResizableGraph(const Graph& graph);

  /// Throws Error (bad_argument) if the graph is not valid at those sizes.
  [[nodiscard]] Graph at(Sizes& sizes) const;

 private:
  std::shared_ptr<const impl::ResizableGraph> graph_;
};

}  // namespace sailfin::cli
