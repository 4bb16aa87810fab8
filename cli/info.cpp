#include "info.hpp"

#include <fmt/core.h>

#include <functional>

#include "bench/onednn.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

LibraryStatus probe(std::string name, const std::function<std::string()>& load) {
  try {
    return {name, true, load()};
  } catch (const std::exception& error) {
    std::string reason = error.what();
    const std::string_view caller = "sailfin_library_version: ";
    if (reason.starts_with(caller)) reason.erase(0, caller.size());
    return {std::move(name), false, std::move(reason)};
  }
}

std::string describe(Device device) {
  try {
    const Handle handle{device};
    std::string details = handle.architecture();
    if (device.kind == DeviceKind::cpu) details += fmt::format(", {} threads", handle.threads());
    return fmt::format("{} ({})", handle.device_name(), details);
  } catch (const Error& error) {
    return fmt::format("unusable: {}", error.what());
  }
}

}  // namespace

std::vector<LibraryStatus> libraries() {
  return {probe("Highway", [] { return version(Library::highway); }),
          probe("CUDA driver", [] { return version(Library::cuda_driver); }),
          probe("NVRTC", [] { return version(Library::nvrtc); }),
          probe("cuDNN", [] { return version(Library::cudnn); }),
          probe("HIP runtime", [] { return version(Library::hip); }),
          probe("hipRTC", [] { return version(Library::hiprtc); }),
          probe("oneDNN", onednn_version)};
}

std::string device_text(Device device) {
  return device.kind == DeviceKind::cpu ? "cpu"
                                        : fmt::format("{}:{}", name(device.kind), device.index);
}

void print_info() {
  fmt::print("sailfin {}\n\nDevices\n", version());
  // Those that cannot be used too, with the reason.
  for (const DeviceKind kind : {DeviceKind::cpu, DeviceKind::cuda, DeviceKind::hip}) {
    std::int64_t count = 0;
    detail::check(sailfin_device_count(static_cast<std::int32_t>(kind), &count));
    for (Device device{kind}; device.index < count; ++device.index)
      fmt::print("  {:<12} {}\n", device_text(device), describe(device));
  }
  fmt::print("\nLibraries\n");
  for (const LibraryStatus& library : libraries()) {
    fmt::print("  {:<12} {}{}\n", library.name, library.found ? "" : "missing: ", library.text);
  }
  fmt::print("\n");
  print_cache();
}

void print_cache() {
  const CacheUsage usage = cache_usage();
  fmt::print("Kernel cache\n  {:<12} {}\n  {:<12} {} ({:.1f} MB)\n", "directory",
             usage.directory.empty() ? "none is writable: kernels stay in memory" : usage.directory,
             "kernels", usage.entries, static_cast<double>(usage.bytes) / 1e6);
}

}  // namespace sailfin::cli
