// A chain that makes a channels-first image of channels-last ones would use two bytes of each
// sector that it reads. It runs channels-last instead, and its result is transposed in tiles.
#pragma once

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

/// Adds nothing, and returns false, for any other chain.
bool add_map_to_planes(Recipe& recipe, const GpuInfo& gpu, const Chain& chain);

}  // namespace sailfin::impl::gpu
