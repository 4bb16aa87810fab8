#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

Offer offer_dropout(const Problem& problem);

}  // namespace sailfin::impl::cpu
