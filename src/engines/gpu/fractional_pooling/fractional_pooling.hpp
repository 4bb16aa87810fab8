#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

/// Fractional max pooling, forward and backward, in any layout.
Offer offer_fractional_pooling(const Problem& problem);

}  // namespace sailfin::impl::gpu
