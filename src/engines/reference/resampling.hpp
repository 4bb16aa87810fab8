#pragma once

#include "engines/engine.hpp"
#include "ops/padding.hpp"
#include "ops/resize.hpp"

namespace sailfin::impl::reference {

// Each runs forward or backward.
void resize(const Resize& resize, const RunArguments& run);
void pad(const Padding& padding, const RunArguments& run);

}  // namespace sailfin::impl::reference
