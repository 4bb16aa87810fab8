#pragma once

#include <memory>

#include "runtime/gpu.hpp"
#include "runtime/threads.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl {

/// Where a handle's work runs.
struct Device {
  DeviceKind kind = DeviceKind::cpu;
  std::shared_ptr<const Threads> threads{};  ///< Set on the CPU.
  std::shared_ptr<Gpu> gpu{};                ///< Set everywhere else.
};

}  // namespace sailfin::impl
