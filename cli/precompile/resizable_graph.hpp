// A graph at other batch and image sizes.
#pragma once

#include "precompile/sizes.hpp"
#include "replay/outline.hpp"

namespace sailfin::cli {

/// Tensors that agree in an axis's extent go on agreeing, and weights stay as they are.
class ResizableGraph {
 public:
  explicit ResizableGraph(const Graph& graph);

  /// Throws Error (bad_argument) if the graph is not valid at those sizes.
  [[nodiscard]] Graph at(Sizes& sizes) const;

 private:
  /// An operation that slides a window over `wide`.
  struct Window {
    const Step* step;
    Uid wide;
    Uid narrow;
  };
  class Extents;

  void fix_weights();
  void fix_what_images_share();
  [[nodiscard]] Dims narrow_extents(const Window& window, const Dims& wide) const;

  std::shared_ptr<const nlohmann::json> json_;
  std::shared_ptr<const Outline> outline_;
  std::vector<Window> windows_;  ///< The widest first.
  std::set<Uid> fixed_;
  Uid largest_ = 0;  ///< Of those that are not fixed.
};

}  // namespace sailfin::cli
