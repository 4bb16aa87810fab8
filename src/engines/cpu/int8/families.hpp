#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// Fprop with i8 weights.
Offer offer_int8_convolution(const Problem& problem);
Offer offer_int8_packing(const Problem& problem);

}  // namespace sailfin::impl::cpu
