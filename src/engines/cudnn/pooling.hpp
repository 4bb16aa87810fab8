#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cudnn {

/// Forward or backward, through cuDNN's pooling calls.
Offer offer_pooling(const Problem& problem);

}  // namespace sailfin::impl::cudnn
