#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

Offer offer_batched_matmul(const Problem& problem);

}  // namespace sailfin::impl::gpu
