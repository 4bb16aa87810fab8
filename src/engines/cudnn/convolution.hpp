#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cudnn {

/// Any direction, through cuDNN's graph API. Unlike other offers, this one calls the device.
Offer offer_convolution(const Problem& problem);

}  // namespace sailfin::impl::cudnn
