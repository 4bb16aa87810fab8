#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// Fprop or dgrad.
Offer offer_convolution(const Problem& problem);
Offer offer_wgrad(const Problem& problem);
/// Any direction.
Offer offer_rows(const Problem& problem);
Offer offer_windows(const Problem& problem);
/// The dgrad that offer_windows() gives.
Offer offer_overlap_add(const Problem& problem);
/// Fprop or dgrad, with a few filters in a group.
Offer offer_channels(const Problem& problem);
Offer offer_weight_packing(const Problem& problem);

}  // namespace sailfin::impl::cpu
