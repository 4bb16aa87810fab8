#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

// These only move elements.
Offer offer_padding(const Problem& problem);
Offer offer_resize_nearest(const Problem& problem);

/// Sums the copies that a border made.
Offer offer_padding_backward(const Problem& problem);
/// Weighs taps, forward and backward.
Offer offer_resize(const Problem& problem);

}  // namespace sailfin::impl::cpu
