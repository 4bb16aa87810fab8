// Which matrix products keep a kernel of their own, and which run as convolutions.
#pragma once

#include "core/graph.hpp"
#include "plan/selection.hpp"

namespace sailfin::impl {

/// For folding, which lays out a convolution's constant weights. It leaves what a plan may keep.
std::shared_ptr<const Graph> with_weights_in_convolutions(std::shared_ptr<const Graph> graph,
                                                          std::span<const int64_t> constant_uids,
                                                          DeviceKind device);

/// Leaves only the products that the device runs faster as they are.
std::shared_ptr<const Graph> with_chosen_products(std::shared_ptr<const Graph> graph,
                                                  const Device& device, const PlanOptions& options);

}  // namespace sailfin::impl
