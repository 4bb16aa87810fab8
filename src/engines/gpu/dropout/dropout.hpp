#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

/// For channels-last tensors, and others whose noise runs across their memory.
Offer offer_dropout_tiles(const Problem& problem);

/// For any strides.
Offer offer_dropout_packs(const Problem& problem);

}  // namespace sailfin::impl::gpu
