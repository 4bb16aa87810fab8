// The rig of a GPU, over the command's own copy of the library's runtime layer.
#pragma once

#include "bench/rig.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::cli {

/// The files under kernels/.
std::span<const impl::SourceFile> rig_sources();

/// `gpu` is the handle's device.
std::unique_ptr<Rig> make_gpu_rig(const Handle& handle, std::shared_ptr<impl::Gpu> gpu);

/// So that a machine with no compiler can run benchmarks. Returns how many kernels it compiled.
std::int64_t precompile_rig(const std::string& architecture);

}  // namespace sailfin::cli
