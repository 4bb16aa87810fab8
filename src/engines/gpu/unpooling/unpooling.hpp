#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

/// Max unpooling, forward and backward, in any layout.
Offer offer_unpooling(const Problem& problem);

}  // namespace sailfin::impl::gpu
