#pragma once

#include "engines/engine.hpp"
#include "ops/norm.hpp"
#include "ops/softmax.hpp"

namespace sailfin::impl::reference {

void normalize(const Norm& norm, const RunArguments& run);
void softmax(const Softmax& operation, const RunArguments& run);

}  // namespace sailfin::impl::reference
