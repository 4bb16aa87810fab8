// The stated convolution, for the kernels that work out single elements from its formula.
#pragma once

#include "engines/gpu/convolution/task.hpp"

namespace sailfin::impl::gpu {

/// For the latest launch, whose arguments have an sf::Formula at this offset.
void bind_formula(Steps& steps, std::size_t offset);

}  // namespace sailfin::impl::gpu
