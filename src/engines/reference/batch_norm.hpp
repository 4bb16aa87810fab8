#pragma once

#include "engines/engine.hpp"
#include "ops/batch_norm.hpp"

namespace sailfin::impl::reference {

void batch_norm(const BatchNorm& norm, const RunArguments& run);

}  // namespace sailfin::impl::reference
