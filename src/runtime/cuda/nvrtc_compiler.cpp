#include "runtime/cuda/nvrtc_compiler.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "runtime/cuda/nvrtc.hpp"

namespace sailfin::impl::cuda {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers(strings.size());
  std::ranges::transform(strings, pointers.begin(), [](const auto& each) { return each.c_str(); });
  return pointers;
}

/// A translation unit that includes the request's file.
class Program {
 public:
  explicit Program(const KernelRequest& request) {
    std::vector<std::string> names;
    std::vector<std::string> texts;
    for (const SourceFile& file : request.sources) {
      names.emplace_back(file.name);
      texts.emplace_back(file.text);
    }
    api_.must(api_.create, &handle_, text("#include \"{}\"\n", request.file).c_str(), "sailfin.cu",
              static_cast<int>(names.size()), c_strings(texts).data(), c_strings(names).data());
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { api_.destroy(&handle_); }

  [[nodiscard]] Nvrtc::Program handle() const { return handle_; }
  [[nodiscard]] std::string cubin() const { return fetch(api_.cubin_size, api_.cubin); }

  [[nodiscard]] std::string log() const {
    std::string log = fetch(api_.log_size, api_.log);
    if (log.ends_with('\0')) log.pop_back();
    return log;
  }

 private:
  std::string fetch(const auto& get_size, const auto& get_bytes) const {
    std::size_t size = 0;
    api_.must(get_size, handle_, &size);
    std::string bytes(size, '\0');
    api_.must(get_bytes, handle_, bytes.data());
    return bytes;
  }

  const Nvrtc& api_ = nvrtc();
  Nvrtc::Program handle_ = nullptr;
};

bool knows_architecture(const Nvrtc& api, const std::string& architecture) {
  int count = 0;
  api.must(api.architecture_count, &count);
  std::vector<int> known(static_cast<std::size_t>(count));
  api.must(api.architectures, known.data());
  return std::ranges::any_of(known, [&](int number) {
    return architecture == text("sm_{}", number) || architecture == text("sm_{}a", number);
  });
}

}  // namespace

NvrtcCompiler::NvrtcCompiler(std::vector<std::string> extra_options)
    : options_{std::move(extra_options)} {
  // Kernels fuse a multiply and an add only where they say so, whatever the compiler's version.
  options_.insert(options_.end(), {"-std=c++20", "-default-device", "--fmad=false"});
}

std::string NvrtcCompiler::options() const {
  std::string joined = "nvrtc";
  for (const std::string& option : options_) joined += " " + option;
  return joined;
}

CompiledKernel NvrtcCompiler::compile(const KernelRequest& request,
                                      const std::string& architecture) const {
  const Nvrtc& api = nvrtc();
  const Version version = api.version();
  const std::string name = text("NVRTC {}.{}", version.major, version.minor);
  if (!knows_architecture(api, architecture)) {
    fail(Status::architecture_mismatch,
         "{} ({}) cannot compile for {}; a GPU newer than the compiler needs a newer NVRTC", name,
         api.library.path(), architecture);
  }

  std::vector<std::string> options = options_;
  options.push_back("--gpu-architecture=" + architecture);
  // Its own cache would repeat ours, and start the driver.
  if (version.major >= 13) options.emplace_back("--no-cache");

  const Program program{request};
  api.must(api.add_name, program.handle(), request.instantiation.c_str());
  const Nvrtc::Result result =
      api.compile(program.handle(), static_cast<int>(options.size()), c_strings(options).data());
  if (result != Nvrtc::Result::success) {
    api.raise(result,
              text("compiling {} for {} with {}", request.instantiation, architecture, name),
              program.log());
  }
  const char* symbol = nullptr;
  api.must(api.lowered_name, program.handle(), request.instantiation.c_str(), &symbol);
  return {.compiler = name, .symbol = symbol, .image = program.cubin(), .log = program.log()};
}

}  // namespace sailfin::impl::cuda
