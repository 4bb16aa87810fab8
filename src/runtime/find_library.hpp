// Where the GPU vendors' libraries hide: toolkits, pip packages and conda environments. None of
// these returns sailfin's drop-in, which has their names.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include "runtime/shared_library.hpp"

namespace sailfin::impl {

std::optional<SharedLibrary> open_vendors_library(const std::string& path, std::string& reason);

/// Opens one of `names` (sonames such as "libcudnn.so.9", the best first) from the first place that
/// has any: this process, pip's packages beside sailfin, PyTorch or the CUDA runtime, the loader's
/// path, a toolkit, their other surroundings, then the environment of the first python3 on PATH.
/// If one is there but cannot be loaded, `reason` receives why.
std::optional<SharedLibrary> find_nvidia_library(std::span<const std::string> names,
                                                 std::string& reason);

/// Likewise for a library of ROCm 6 or 7, such as "libhiprtc", unless the environment variable has
/// its path. `reason` receives why there is none.
std::optional<SharedLibrary> find_rocm_library(const std::string& stem, const char* variable,
                                               std::string& reason,
                                               std::initializer_list<const char*> versions = {"7",
                                                                                              "6"});

}  // namespace sailfin::impl
