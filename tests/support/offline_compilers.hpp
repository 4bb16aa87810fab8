// Compiles kernels for GPUs that are not here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/gpu.hpp"

namespace sailfin::testing {

/// What the compiler reports of one kernel. Sizes are per thread.
struct KernelResources {
  std::string instantiation;
  int registers = 0;
  int spill_bytes = 0;
  int stack_bytes = 0;
};

/// Why that compiler cannot be used, for GTEST_SKIP; nothing if it can.
std::optional<std::string> nvrtc_missing();
std::optional<std::string> hiprtc_missing();

// Both compile in parallel, cache nothing, and throw Error with the compiler's messages.

std::vector<KernelResources> compile_with_nvrtc(std::span<const impl::KernelRequest> requests,
                                                const std::string& architecture);

std::vector<KernelResources> compile_with_hiprtc(std::span<const impl::KernelRequest> requests,
                                                 const std::string& architecture);

}  // namespace sailfin::testing
