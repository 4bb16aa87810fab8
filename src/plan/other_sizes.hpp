// Compiles in the background what a graph would need at other batch and image sizes.
#pragma once

#include "core/graph.hpp"
#include "plan/selection.hpp"

namespace sailfin::impl {

/// For a plan that is about to load `own`. Does nothing until this process finds its cache lacking.
void prepare_other_sizes(const std::shared_ptr<const Graph>& graph, const Device& device,
                         const PlanOptions& options, std::span<const KernelRequest> own);

}  // namespace sailfin::impl
