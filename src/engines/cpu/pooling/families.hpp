// The tuned pooling kernels, for up to three spatial axes.
#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// Global averages of contiguous planes, forward and backward.
Offer offer_plane_average(const Problem& problem);

/// Max and average forward, and average backward, where a sweep would be slower.
Offer offer_direct(const Problem& problem);

/// Max, average, L2 and the max norm forward; average and L2 backward.
Offer offer_sweep(const Problem& problem);

/// Max backward from indices.
Offer offer_scatter(const Problem& problem);

/// Max backward from x: a sweep finds the winners again, and a scatter follows them.
Offer offer_recompute(const Problem& problem);

}  // namespace sailfin::impl::cpu
