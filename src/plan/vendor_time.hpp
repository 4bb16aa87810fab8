// How long cuDNN or MIOpen may take, for frameworks that could leave a layer to them.
#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl {

/// Modelled, for the anchor alone. Zero where there is no reason to think that they beat us: on
/// CPUs and Hopper, which we are tuned for, and wherever their matrix instructions are of no use.
double vendor_microseconds(const Problem& problem);

}  // namespace sailfin::impl
