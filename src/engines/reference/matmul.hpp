#pragma once

#include "engines/engine.hpp"
#include "ops/matmul.hpp"

namespace sailfin::impl::reference {

void multiply(const Matmul& operation, const RunArguments& run);

}  // namespace sailfin::impl::reference
