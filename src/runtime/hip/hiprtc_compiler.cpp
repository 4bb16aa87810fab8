#include "runtime/hip/hiprtc_compiler.hpp"

#include <array>

#include "core/error.hpp"
#include "runtime/hip/hiprtc.hpp"
#include "runtime/rtc_program.hpp"

namespace sailfin::impl::hip {
namespace {

// Kernels fuse a multiply and an add only where they say so, whatever the compiler's version.
constexpr std::array code_options{"-std=c++20", "-O3", "-ffp-contract=off"};

}  // namespace

std::string HiprtcCompiler::options() const {
  std::string joined = "hiprtc";
  for (const char* option : code_options) joined += text(" {}", option);
  return joined;
}

std::string HiprtcCompiler::library() const { return hiprtc().library.path(); }

CompiledKernel HiprtcCompiler::compile(const KernelRequest& request,
                                       const std::string& architecture) const {
  const Hiprtc& api = hiprtc();
  const std::string name = "hipRTC " + api.version();
  if (std::ranges::count(hiprtc_targets(), architecture) == 0) {
    fail(Status::architecture_mismatch,
         "{} ({}) cannot compile for {}; a GPU newer than the compiler needs a newer ROCm", name,
         api.library.path(), architecture);
  }
  std::vector<std::string> options{code_options.begin(), code_options.end()};
  options.insert(options.end(),
                 {"--offload-arch=" + architecture, "-Rpass-analysis=kernel-resource-usage"});
  CompiledKernel kernel = RtcProgram{api, request}.compile(options, architecture, name);
  const auto reported = [&](std::string_view label) {
    return reported_number(kernel.log, "Function Name: " + kernel.symbol, label);
  };
  kernel.registers = reported(" VGPRs:");
  kernel.stack_bytes = reported(" ScratchSize [bytes/lane]:");
  // Registers may be spilled to those of the matrix cores, which is not memory.
  kernel.spill_bytes = std::min(4 * reported(" VGPRs Spill:"), kernel.stack_bytes);
  return kernel;
}

}  // namespace sailfin::impl::hip
