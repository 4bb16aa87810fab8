#include "support/offline_compilers.hpp"

#include "core/error.hpp"
#include "runtime/concurrently.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"
#include "runtime/hip/hip.hpp"
#include "runtime/hip/hiprtc_compiler.hpp"

namespace sailfin::testing {
namespace {

using impl::KernelRequest;

std::vector<KernelResources> compile_all(const impl::Compiler& compiler,
                                         std::span<const KernelRequest> requests,
                                         const std::string& architecture) {
  std::vector<KernelResources> resources(requests.size());
  impl::concurrently(requests.size(), [&](std::size_t i) {
    const impl::CompiledKernel kernel = compiler.compile(requests[i], architecture);
    if (std::min({kernel.registers, kernel.spill_bytes, kernel.stack_bytes}) < 0)
      impl::fail(Status::internal_error, "the compiler's report is incomplete:\n{}", kernel.log);
    resources[i] = {requests[i].instantiation, kernel.registers, kernel.spill_bytes,
                    kernel.stack_bytes};
  });
  return resources;
}

std::optional<std::string> failure_of(const auto& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::optional<std::string> nvrtc_missing() { return failure_of(impl::nvrtc_version); }
std::optional<std::string> hiprtc_missing() { return failure_of(impl::hiprtc_version); }

std::vector<KernelResources> compile_with_nvrtc(std::span<const KernelRequest> requests,
                                                const std::string& architecture) {
  return compile_all(impl::cuda::NvrtcCompiler{}, requests, architecture);
}

std::vector<KernelResources> compile_with_hiprtc(std::span<const KernelRequest> requests,
                                                 const std::string& architecture) {
  return compile_all(impl::hip::HiprtcCompiler{}, requests, architecture);
}

}  // namespace sailfin::testing
