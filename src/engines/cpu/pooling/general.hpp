// Pooling one element at a time, in f64: any strides, geometry and size.
#pragma once

#include "engines/cpu/tiling.hpp"
#include "engines/engine.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::cpu {

Offer offer_general_pooling(const Problem& problem);

/// Computes again those elements of the output that lie in the box and are NaN.
void recompute_nans(const Pooling& pooling, const RunArguments& run, const Box& box);

}  // namespace sailfin::impl::cpu
