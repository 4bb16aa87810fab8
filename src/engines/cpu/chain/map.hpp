#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

Candidate run_chain(const Chain& chain, const Device& device);

}  // namespace sailfin::impl::cpu
