#pragma once

#include "engines/engine.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::reference {

void pool_forward(const Pooling& pooling, const RunArguments& run);
void pool_backward(const Pooling& pooling, const RunArguments& run);

}  // namespace sailfin::impl::reference
