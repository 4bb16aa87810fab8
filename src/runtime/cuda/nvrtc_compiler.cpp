#include "runtime/cuda/nvrtc_compiler.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "runtime/cuda/nvrtc.hpp"
#include "runtime/rtc_program.hpp"

namespace sailfin::impl::cuda {
namespace {

// Kernels fuse a multiply and an add only where they say so, whatever the compiler's version.
constexpr std::array code_options{"-std=c++20", "-default-device", "--fmad=false"};

bool knows_architecture(const Nvrtc& api, const std::string& architecture) {
  int count = 0;
  api.must(api.architecture_count, &count);
  std::vector<int> known(static_cast<std::size_t>(count));
  api.must(api.architectures, known.data());
  return std::ranges::any_of(known, [&](int number) {
    return architecture == text("sm_{}", number) || architecture == text("sm_{}a", number);
  });
}

/// Such as sm_100 for sm_103. A GPU runs the code of its family's first member.
std::string family_of(std::string architecture) {
  architecture.back() = '0';
  return architecture;
}

}  // namespace

std::string NvrtcCompiler::options() const {
  std::string joined = "nvrtc";
  for (const char* option : code_options) joined += text(" {}", option);
  return joined;
}

std::string NvrtcCompiler::library() const { return nvrtc().library.path(); }

CompiledKernel NvrtcCompiler::compile(const KernelRequest& request,
                                      const std::string& architecture) const {
  const Nvrtc& api = nvrtc();
  const Version version = api.version();
  const std::string name = text("NVRTC {}.{}", version.major, version.minor);
  const std::string target =
      knows_architecture(api, architecture) ? architecture : family_of(architecture);
  if (!knows_architecture(api, target)) {
    fail(Status::architecture_mismatch,
         "{} ({}) cannot compile for {}; a GPU newer than the compiler needs a newer NVRTC", name,
         api.library.path(), architecture);
  }

  std::vector<std::string> options{code_options.begin(), code_options.end()};
  options.insert(options.end(), {"--gpu-architecture=" + target, "--ptxas-options=-v"});
  // Its own cache would repeat ours, and start the driver.
  if (version >= Version{12, 9}) options.emplace_back("--no-cache");

  CompiledKernel kernel = RtcProgram{api, request}.compile(options, target, name);
  const std::string heading = "properties for " + kernel.symbol;
  kernel.stack_bytes = reported_number(kernel.log, heading, "\n");
  kernel.spill_bytes = reported_number(kernel.log, heading, "stack frame,");
  kernel.registers = reported_number(kernel.log, heading, "Used");
  return kernel;
}

}  // namespace sailfin::impl::cuda
