#pragma once

#include <optional>

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

/// A dropout problem and its chains as one chain, if they fit in one. The noise's form and
/// arguments are left to fill in.
std::optional<BoundChain> dropout_as_chain(const Problem& problem, Address source);

}  // namespace sailfin::impl::gpu
