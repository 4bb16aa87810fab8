#include "runtime/cuda/nvrtc.hpp"

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "core/error.hpp"
#include "runtime/find_library.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl::cuda {
namespace {

constexpr int newest_known_major_version = 13;

std::optional<Version> driver_version() {
  try {
    return driver().version();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string how_to_install(int major) {
  return text("`pip install {}` or the CUDA {} toolkit provides one",
              major == 12 ? "nvidia-cuda-nvrtc-cu12" : text("'nvidia-cuda-nvrtc=={}.*'", major),
              major);
}

std::optional<SharedLibrary> find_between(int oldest, int newest, std::string& reason) {
  std::vector<std::string> names;
  for (int major = newest; major >= oldest; --major) names.push_back(text("libnvrtc.so.{}", major));
  return find_nvidia_library(names, reason);
}

SharedLibrary open_nvrtc(int wanted) {
  std::optional<SharedLibrary> library;
  std::string reason = text("libnvrtc.so.{} was not found", wanted);
  if (const char* path = std::getenv("SAILFIN_NVRTC"); path != nullptr && *path != '\0') {
    library = SharedLibrary::open(path, &reason);
  } else {
    library = find_between(oldest_major_version, wanted, reason);
    // One that is too new is of no use, but naming it makes a better error.
    if (!library) library = find_between(wanted + 1, newest_known_major_version, reason);
  }
  if (library) return *library;
  fail(Status::compile_failed, "NVRTC, which compiles GPU kernels, is missing ({}); {}", reason,
       how_to_install(wanted));
}

Nvrtc load_nvrtc() try {
  const std::optional<Version> driver = driver_version();
  const int wanted = driver ? driver->major : newest_known_major_version;
  const Nvrtc nvrtc{open_nvrtc(wanted)};
  const auto [major, minor] = nvrtc.version();
  const std::filesystem::path path = nvrtc.library.path();
  if (driver && major > driver->major) {
    fail(Status::compile_failed,
         "NVRTC {}.{} ({}) is newer than the driver, which supports CUDA {}.{}; update the driver "
         "or get an older NVRTC: {}",
         major, minor, path.native(), driver->major, driver->minor, how_to_install(wanted));
  }
  if (major < oldest_major_version) {
    fail(Status::compile_failed, "NVRTC {}.{} ({}) is too old; {}", major, minor, path.native(),
         how_to_install(wanted));
  }
  // NVRTC asks for this by its bare name, which fails off the loader's path unless it is loaded.
  SharedLibrary::open(path.parent_path() / text("libnvrtc-builtins.so.{}.{}", major, minor));
  log_line(text("using NVRTC {}.{} from {}", major, minor, path.native()));
  return nvrtc;
} catch (const Error& error) {
  throw Error{Status::compile_failed, error.what()};
}

}  // namespace

Version Nvrtc::version() const {
  Version version;
  must(get_version, &version.major, &version.minor);
  return version;
}

void Nvrtc::raise(Result result, const std::string& action, const std::string& details) const {
  fail(result == Result::out_of_memory ? Status::allocation_failed : Status::compile_failed,
       "{} failed: {}{}{}", action, error_string(result), details.empty() ? "" : "\n", details);
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = load_nvrtc();
  return loaded;
}

}  // namespace sailfin::impl::cuda
