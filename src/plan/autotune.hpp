// Picks a GPU kernel by timing the candidates. docs/caches.md gives the format of its records.
#pragma once

#include "plan/selection.hpp"
#include "runtime/kernel_cache.hpp"

namespace sailfin::impl {

/// The fastest candidate, with the problem's chains, of every engine that the options allow, or the
/// one that `records` names. A dry run times nothing.
Selection autotune_kernel(const Problem& problem, const PlanOptions& options,
                          const KernelCache& records = kernel_cache());

}  // namespace sailfin::impl
