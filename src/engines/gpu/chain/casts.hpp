#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::gpu {

Candidate run_casts(std::span<const Cast> casts, const Device& device);

}  // namespace sailfin::impl::gpu
