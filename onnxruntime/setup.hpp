// The work on constants, which each region does once with its own.
#pragma once

#include "builder.hpp"

namespace sailfin::onnx {

struct Setup {
  /// `given` has the number of the region's input for each uid that the graph reads.
  Setup(const Graph& graph, const std::map<std::int64_t, std::size_t>& given);

  /// The operations that those outputs need.
  [[nodiscard]] Graph graph_for(std::set<std::int64_t> wanted) const;
  /// About how much memory it takes.
  [[nodiscard]] std::size_t bytes() const;

  std::string json;
  std::map<std::int64_t, std::size_t> inputs;
  /// For a uid, its recipe: a hash of the work that makes it, which is equal for most shapes.
  std::map<std::int64_t, std::string> outputs;
  bool has_convolution = false;
  bool has_indices = false;
};

/// Their best layout would depend on the other operand's shape, so they are read where they lie.
bool has_batch_of_weights(const Node& node);

/// For each input, whether it is a constant that only convolutions or products read, all as the
/// same weights. Those have one layout for all shapes.
std::vector<bool> find_weights(const Outline& outline);

}  // namespace sailfin::onnx
