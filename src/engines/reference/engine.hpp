#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::reference {

extern const EngineSpec engine;

}  // namespace sailfin::impl::reference
