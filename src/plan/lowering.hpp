// A graph in the terms that it is cut in. Pointwise operations and batch norm become formulas and
// reductions, and concatenations and slices become views.
#pragma once

#include <memory>
#include <vector>

#include "core/graph.hpp"
#include "engines/chain.hpp"

namespace sailfin::impl {

inline constexpr std::size_t no_value = SIZE_MAX;

struct Value {
  Tensor tensor;
  std::size_t storage;  ///< The value whose memory it lies in: itself, unless it is a view.
  int64_t offset = 0;   ///< In bytes.
  bool is_virtual = true;
};

struct Node {
  enum class Kind : std::uint8_t {
    anchor,  ///< A whole operation.
    formula,
    sum,
    moments,  ///< It reads x and any running statistics, and writes as Chain::Moments says.
  };

  Kind kind;
  std::shared_ptr<const Operation> operation;  ///< That it is, or comes from.
  std::vector<std::size_t> inputs{};
  std::vector<std::size_t> outputs{};
  DType compute = DType::f32;
  Math math = Math::round;              ///< Rounding alone is a cast.
  InlineVector<double, 2> constants{};  ///< The arguments after the inputs.
};

struct Lowered {
  /// Without `expand`, every operation is an anchor.
  Lowered(const Graph& graph, bool expand);

  std::vector<Value> values;  ///< The graph's edges come first.
  std::vector<Node> nodes;    ///< In order, and only those that matter to a result.
  std::size_t edges;
};

}  // namespace sailfin::impl
