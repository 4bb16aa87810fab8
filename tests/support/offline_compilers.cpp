#include "support/offline_compilers.hpp"

#include <array>
#include <cstdlib>

#include "core/error.hpp"
#include "runtime/concurrently.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"
#include "runtime/shared_library.hpp"

namespace sailfin::testing {
namespace {

using impl::fail;
using impl::KernelRequest;
using impl::text;

struct Hiprtc {
  using Program = void*;
  using Texts = const char* const*;

  template <class... Parameters>
  using Call = impl::LibraryFunction<int(Parameters...)>;

  impl::SharedLibrary library;
  Call<Program*, const char*, const char*, int, Texts, Texts> create{library,
                                                                     "hiprtcCreateProgram"};
  Call<Program*> destroy{library, "hiprtcDestroyProgram"};
  Call<Program, const char*> add_name{library, "hiprtcAddNameExpression"};
  Call<Program, int, Texts> compile{library, "hiprtcCompileProgram"};
  Call<Program, const char*, const char**> lowered_name{library, "hiprtcGetLoweredName"};
  Call<Program, std::size_t*> log_size{library, "hiprtcGetProgramLogSize"};
  Call<Program, char*> log{library, "hiprtcGetProgramLog"};
};

const Hiprtc& hiprtc() {
  static const Hiprtc loaded = [] {
    const char* path = std::getenv("SAILFIN_TEST_HIPRTC");
    std::string reason;
    const auto library = impl::SharedLibrary::open(
        path != nullptr && *path != '\0' ? path : "libhiprtc.so", &reason);
    if (library) return Hiprtc{*library};
    fail(Status::compile_failed, "hipRTC is not installed; SAILFIN_TEST_HIPRTC can name it ({})",
         reason);
  }();
  return loaded;
}

/// Leaves the image empty: nothing here could load it.
impl::CompiledKernel hiprtc_compile(const KernelRequest& request, const std::string& architecture) {
  std::vector<std::string> storage;
  storage.reserve(2 * request.sources.size());
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const impl::SourceFile& file : request.sources) {
    names.push_back(storage.emplace_back(file.name).c_str());
    texts.push_back(storage.emplace_back(file.text).c_str());
  }
  const std::string target = "--offload-arch=" + architecture;
  const std::array options{target.c_str(), "-std=c++20", "-ffp-contract=off",
                           "-Rpass-analysis=kernel-resource-usage"};

  const Hiprtc& api = hiprtc();
  Hiprtc::Program program = nullptr;
  if (api.create(&program, text("#include \"{}\"\n", request.file).c_str(), "sailfin.cu",
                 static_cast<int>(names.size()), texts.data(), names.data()) != 0) {
    fail(Status::compile_failed, "{} failed", api.create.name());
  }
  const char* name = request.instantiation.c_str();
  const char* symbol = "";
  const bool compiled = api.add_name(program, name) == 0 &&
                        api.compile(program, int{options.size()}, options.data()) == 0 &&
                        api.lowered_name(program, name, &symbol) == 0;
  std::size_t size = 0;
  api.log_size(program, &size);
  impl::CompiledKernel kernel{.symbol = symbol, .log = std::string(size, '\0')};
  api.log(program, kernel.log.data());
  api.destroy(&program);
  if (compiled) return kernel;
  fail(Status::compile_failed, "compiling {} for {} with hipRTC failed\n{}", name, architecture,
       kernel.log);
}

std::size_t find_label(const std::string& log, std::string_view label) {
  const std::size_t at = log.find(label);
  if (at == std::string::npos) fail(Status::internal_error, "no \"{}\" in:\n{}", label, log);
  return at;
}

/// The log from this kernel's report on. Other functions in its file have reports of their own.
std::string report(const impl::CompiledKernel& kernel, const std::string& heading) {
  return kernel.log.substr(find_label(kernel.log, heading + kernel.symbol));
}

int number_after(const std::string& log, std::string_view label) {
  return std::stoi(log.substr(find_label(log, label) + label.size()));
}

int number_before(const std::string& log, std::string_view label) {
  return std::stoi(log.substr(log.rfind(' ', find_label(log, label) - 1)));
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
std::optional<std::string> hiprtc_missing() { return failure_of(hiprtc); }

std::vector<KernelResources> compile_with_nvrtc(std::span<const KernelRequest> requests,
                                                const std::string& architecture) {
  const impl::cuda::NvrtcCompiler compiler{{"--ptxas-options=-v"}};
  std::vector<KernelResources> resources(requests.size());
  impl::concurrently(requests.size(), [&](std::size_t i) {
    const std::string log = report(compiler.compile(requests[i], architecture), "properties for ");
    resources[i] = {.instantiation = requests[i].instantiation,
                    .registers = number_before(log, " registers"),
                    .spill_bytes = number_before(log, " bytes spill stores"),
                    .stack_bytes = number_before(log, " bytes stack frame")};
  });
  return resources;
}

std::vector<KernelResources> compile_with_hiprtc(std::span<const KernelRequest> requests,
                                                 const std::string& architecture) {
  if (architecture != "gfx90a" && architecture != "gfx942" && architecture != "gfx1100") {
    fail(Status::architecture_mismatch, "hipRTC is not known to support {}", architecture);
  }
  std::vector<KernelResources> resources(requests.size());
  impl::concurrently(requests.size(), [&](std::size_t i) {
    const std::string log = report(hiprtc_compile(requests[i], architecture), "Function Name: ");
    resources[i] = {.instantiation = requests[i].instantiation,
                    .registers = number_after(log, " VGPRs:"),
                    .spill_bytes = 4 * number_after(log, " VGPRs Spill:"),
                    .stack_bytes = number_after(log, " ScratchSize [bytes/lane]:")};
  });
  return resources;
}

}  // namespace sailfin::testing
