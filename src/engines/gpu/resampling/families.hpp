#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

/// Forward and backward.
Offer offer_padding(const Problem& problem);
/// Forward.
Offer offer_resize_nearest(const Problem& problem);

/// Forward, with weights.
Offer offer_resize_grow(const Problem& problem);

// These weigh taps, forward and backward.
Offer offer_resize_walk(const Problem& problem);
Offer offer_resize_staged(const Problem& problem);
Offer offer_resize_general(const Problem& problem);

}  // namespace sailfin::impl::gpu
