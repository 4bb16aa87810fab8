#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cudnn {

extern const EngineSpec engine;

/// Loads cuDNN, or throws the reason why it cannot.
std::string library_version();

}  // namespace sailfin::impl::cudnn
