// Pooling one element at a time, in f64: any strides, geometry and size.
#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

Offer offer_general_pooling(const Problem& problem);

}  // namespace sailfin::impl::cpu
