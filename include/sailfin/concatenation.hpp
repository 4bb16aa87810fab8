// Concatenation and its gradient, the slice, as nodes of a graph. Neither copies a virtual tensor.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin {

/// Unless described, the result is laid out like the largest part.
inline Tensor concatenate(Graph& graph, std::vector<Tensor> parts, std::int64_t axis = 1,
                          const std::optional<TensorDesc>& y = {}) {
  constexpr std::ptrdiff_t most = SAILFIN_CONCATENATION_MOST_PARTS;
  if (std::ssize(parts) > most) {
    Graph grown = graph;  // A refusal must leave none of the inner concatenations behind.
    while (std::ssize(parts) > most) {
      const auto first = parts.end() - most;
      *first = concatenate(grown, {first, parts.end()}, axis);
      parts.erase(first + 1, parts.end());
    }
    Tensor whole = concatenate(grown, std::move(parts), axis, y);
    graph = std::move(grown);
    return whole;
  }
  Graph::Node node{graph, SAILFIN_CONCATENATION};
  node.set(SAILFIN_CONCATENATION_AXIS, axis);
  for (sailfin_attribute port = SAILFIN_CONCATENATION_PART; const Tensor& part : parts)
    node.read(port++, part);
  return node.add_writing(SAILFIN_CONCATENATION_Y, "y", y);
}

struct Slice {
  std::int64_t axis = 1;
  std::int64_t start = 0;
  std::optional<std::int64_t> count{};  ///< Default: as many as there are.
  std::int64_t step = 1;                ///< It may be negative.
};

inline Tensor slice(Graph& graph, const Tensor& x, const Slice& range,
                    const std::optional<TensorDesc>& y = {}) {
  Graph::Node node{graph, SAILFIN_SLICE};
  node.set(SAILFIN_SLICE_AXIS, range.axis);
  node.set(SAILFIN_SLICE_START, range.start);
  node.set_if_given(SAILFIN_SLICE_COUNT, range.count);
  if (range.step != 1) node.set(SAILFIN_SLICE_STEP, range.step);
  node.read(SAILFIN_SLICE_X, x);
  return node.add_writing(SAILFIN_SLICE_Y, "y", y);
}

}  // namespace sailfin
