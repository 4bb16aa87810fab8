// Where NVIDIA's libraries hide: toolkits, pip packages and conda environments.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/shared_library.hpp"

namespace sailfin::impl {

/// Opens one of `names` (sonames such as "libcudnn.so.9", the best first) from the first place that
/// has any: this process, the loader's path, a toolkit, the Python environments that sailfin,
/// PyTorch and the CUDA runtime were loaded from, then that of the first python3 on PATH.
std::optional<SharedLibrary> find_nvidia_library(std::span<const std::string> names);

}  // namespace sailfin::impl
