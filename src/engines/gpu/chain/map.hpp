#pragma once

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

/// Adds the launches that run a chain by itself.
void add_map(Recipe& recipe, const GpuInfo& gpu, const BoundChain& bound);

Candidate run_chain(const Chain& chain, const Device& device);

}  // namespace sailfin::impl::gpu
