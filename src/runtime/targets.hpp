// GPUs that can be planned for without being here.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

/// Zero multiprocessors means those of a well-known model. Throws Error for an unknown
/// architecture.
GpuInfo describe_target(std::string_view architecture, int multiprocessors = 0);

/// Loading a kernel on it leaves that kernel in the disk cache. All else fails.
std::shared_ptr<Gpu> open_target(GpuInfo info);

}  // namespace sailfin::impl
