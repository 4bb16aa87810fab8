#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

extern const EngineSpec engine;

std::string highway_version();

}  // namespace sailfin::impl::cpu
