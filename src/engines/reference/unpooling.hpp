#pragma once

#include "engines/engine.hpp"
#include "ops/unpooling.hpp"

namespace sailfin::impl::reference {

void unpool_forward(const Unpooling& unpooling, const RunArguments& run);
void unpool_backward(const Unpooling& unpooling, const RunArguments& run);

}  // namespace sailfin::impl::reference
