// Compiles kernels for the host, with sanitizers, into shared objects beside the test program.
#pragma once

#include <span>
#include <vector>

#include "emulation/machine.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::testing {

/// One kernel for each request. Those not compiled before share a few translation units, so ask
/// for many at once. Throws Error (compile_failed) with the compiler's messages.
std::vector<sf::host::Kernel> host_kernels(std::span<const impl::KernelRequest> requests,
                                           int lanes);

/// The headers and kernels of this folder, embedded when the tests are built.
std::span<const impl::SourceFile> emulation_headers();

}  // namespace sailfin::testing
