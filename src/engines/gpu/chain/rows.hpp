#pragma once

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

/// Adds the launches that run a chain with totals.
void add_rows(Recipe& recipe, const GpuInfo& gpu, const BoundChain& bound);

bool takes_rows(const Chain& chain, const Device& device);

}  // namespace sailfin::impl::gpu
