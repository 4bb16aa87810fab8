#pragma once

#include "engines/engine.hpp"
#include "ops/fractional_pooling.hpp"

namespace sailfin::impl::reference {

void fractional_pool_forward(const FractionalPooling& pooling, const RunArguments& run);
void fractional_pool_backward(const FractionalPooling& pooling, const RunArguments& run);

}  // namespace sailfin::impl::reference
