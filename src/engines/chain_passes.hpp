// A chain with totals, as the plain chains that a kernel runs on a row in turn.
#pragma once

#include "engines/chain.hpp"

namespace sailfin::impl {

/// Each chain has the whole one's operands. Its totals have no arguments: they are known by then,
/// and their slots number them.
struct ChainPasses {
  explicit ChainPasses(const Chain& chain);

  /// Their reductions go to totals instead of operands. Moments give a mean and a variance.
  std::vector<Chain> reducing;
  Chain last;     ///< The stores for each element, and any sums over the rows.
  Chain per_row;  ///< The stores for each row.
  std::size_t totals = 0;
};

}  // namespace sailfin::impl
