// A graph at other batch and image sizes.
#pragma once

#include "precompile/sizes.hpp"
#include "replay/outline.hpp"

namespace sailfin::cli {

/// It draws a size for one image, and each operation that has a sized image passes that on: its
/// other inputs follow, and the library infers its results. Weights stay as they are.
class ResizableGraph {
 public:
  explicit ResizableGraph(const Graph& graph);

  /// Throws Error (bad_argument) if the graph is not valid at those sizes.
  [[nodiscard]] Graph at(Sizes& sizes) const;

 private:
  struct Rule {
    std::size_t step;
    Step forward;      ///< What a gradient is the gradient of, or else the step itself.
    Uid image;         ///< The largest that it reads.
    Shapes results{};  ///< At the graph's own size. None if they must be given, as a reshape's are.
    std::tuple<bool, bool, std::int64_t, std::int64_t> priority{};  ///< Of its image, to be drawn.
  };
  class Resizing;

  Outline outline_;
  std::vector<Rule> rules_;  ///< Producers first.
};

}  // namespace sailfin::cli
