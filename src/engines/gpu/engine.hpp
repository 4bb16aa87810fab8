#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

extern const EngineSpec engine;

}  // namespace sailfin::impl::gpu
