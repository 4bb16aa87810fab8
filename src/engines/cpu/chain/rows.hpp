#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// For a chain with totals.
Candidate run_rows(const Chain& chain, const Device& device);

bool takes_rows(const Chain& chain, const Device& device);

}  // namespace sailfin::impl::cpu
