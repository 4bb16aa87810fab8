#pragma once

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

/// Gives the latest launch room for the partials of a chain's reductions, at that offset among its
/// arguments, and adds the launch that merges them.
void add_finish(Recipe& recipe, const BoundChain& bound, int64_t splits, std::size_t offset);

/// Likewise, where a split has a partial for each place on these axes, innermost first. Each
/// `group` of neighbours merges too.
void add_finish(Recipe& recipe, const BoundChain& bound, int64_t splits, std::size_t offset,
                std::vector<ChainAxis> axes, int64_t group);

}  // namespace sailfin::impl::gpu
