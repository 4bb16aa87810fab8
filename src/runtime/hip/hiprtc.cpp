#include "runtime/hip/hiprtc.hpp"

#include <filesystem>

#include "core/error.hpp"
#include "runtime/find_library.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl::hip {
namespace {

namespace fs = std::filesystem;

Hiprtc load_hiprtc() try {
  std::string reason;
  const auto library = find_rocm_library("libhiprtc", "SAILFIN_HIPRTC", reason);
  if (!library) {
    fail(Status::compile_failed,
         "hipRTC, which compiles kernels for AMD GPUs, is missing ({}); ROCm 6 or 7 provides it",
         reason);
  }
  const Hiprtc hiprtc{*library};
  log_line(text("using hipRTC {} from {}", hiprtc.version(), library->path()));
  return hiprtc;
} catch (const Error& error) {
  throw Error{Status::compile_failed, error.what()};
}

/// The copy that hipRTC will use: the one beside it, or else the loader's.
Comgr open_comgr() {
  const fs::path home = fs::path{hiprtc().library.path()}.parent_path();
  for (const fs::path& folder : {home, fs::path{}}) {
    for (const char* name : {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"}) {
      if (const auto library = SharedLibrary::open(folder / name)) return {*library};
    }
  }
  fail(Status::compile_failed, "libamd_comgr, which hipRTC needs, is not in {}", home.native());
}

std::vector<std::string> list_targets() {
  const Comgr comgr = open_comgr();
  std::size_t count = 0;
  if (comgr.target_count(&count) != Comgr::Result::success)
    fail(Status::compile_failed, "{} failed", comgr.target_count.name());
  std::vector<std::string> targets;
  for (std::size_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    if (comgr.target_name(i, &name) != Comgr::Result::success) continue;
    const std::string_view triple = name;  // Such as "amdgcn-amd-amdhsa--gfx942".
    if (const std::size_t at = triple.find("gfx"); at != std::string_view::npos)
      targets.emplace_back(triple.substr(at));
  }
  return targets;
}

}  // namespace

std::string Hiprtc::version() const {
  std::error_code ignored;
  const std::string file = fs::canonical(library.path(), ignored).filename();
  const std::size_t at = file.find(".so.");
  return at == std::string::npos ? "of an unknown version" : file.substr(at + 4);
}

void Hiprtc::raise(Result result, const std::string& action, const std::string& details) const {
  fail(result == Result::out_of_memory ? Status::allocation_failed : Status::compile_failed,
       "{} failed: {}{}{}", action, error_string(result), details.empty() ? "" : "\n", details);
}

const Hiprtc& hiprtc() {
  static const Hiprtc loaded = load_hiprtc();
  return loaded;
}

const std::vector<std::string>& hiprtc_targets() {
  // Never destroyed, so that threads may still compile while the process exits.
  static const auto& targets = *new std::vector<std::string>{list_targets()};
  return targets;
}

}  // namespace sailfin::impl::hip
