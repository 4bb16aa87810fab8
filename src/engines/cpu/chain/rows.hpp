#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// For a chain with totals, or one with no reductions.
Candidate run_rows(const Chain& chain, const Device& device);

bool takes_rows(const Chain& chain, const Device& device);

}  // namespace sailfin::impl::cpu
