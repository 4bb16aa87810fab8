// A graph at other batch and image sizes.
#pragma once

#include <tuple>

#include "core/graph.hpp"
#include "ops/sizes.hpp"

namespace sailfin::impl {

/// It draws a size for one image, and each operation that has a sized image passes that on: its
/// other inputs follow, and its checks infer its results. Weights stay as they are.
class ResizableGraph {
 public:
  explicit ResizableGraph(std::shared_ptr<const Graph> graph);

  /// Throws Error (bad_argument) if the graph is not valid at those sizes.
  [[nodiscard]] std::shared_ptr<const Graph> at(Sizes& sizes) const;

 private:
  struct Rule {
    const Operation* operation;
    /// What a gradient is the gradient of, with dx in place of x; or else the operation itself.
    std::shared_ptr<const Operation> forward;
    const Tensor* image;  ///< The largest that `forward` reads.
    bool infers_results;  ///< Otherwise they must be given, as a reshape's are.
    std::tuple<bool, bool, int64_t, int64_t> priority{};  ///< Of its image, to be drawn.
  };
  class Resizing;

  std::shared_ptr<const Graph> graph_;
  std::vector<Rule> rules_;  ///< Producers first.
};

}  // namespace sailfin::impl
