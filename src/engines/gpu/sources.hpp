// The text of the kernels, embedded when the library is built.
#pragma once

#include <span>

#include "runtime/gpu.hpp"

namespace sailfin::impl::gpu {

/// Every file under kernels/, named relative to it. That is also how each must be included.
std::span<const SourceFile> kernel_sources();

}  // namespace sailfin::impl::gpu
