#include "runtime/jit_gpu.hpp"

#include "core/error.hpp"

namespace sailfin::impl {

std::vector<GpuKernel> JitGpu::load(std::span<const KernelRequest> requests) {
  std::vector<GpuKernel> kernels;
  kernels.reserve(requests.size());
  for (const KernelRequest& request : requests) {
    const std::optional<GpuKernel> kernel = find(request);
    if (!kernel) break;
    kernels.push_back(*kernel);
  }
  if (kernels.size() == requests.size()) return kernels;

  const std::span<const KernelRequest> rest = requests.subspan(kernels.size());
  const std::vector<Jit::Binary> binaries = jit_.binaries(rest, info_.architecture);
  for (std::size_t i = 0; i < rest.size(); ++i) {
    try {
      kernels.push_back(install_once(rest[i], *binaries[i]));
    } catch (const Error& error) {
      // A machine that shares our cache may have a compiler that is too new for this driver.
      if (error.status() != Status::architecture_mismatch) throw;
      kernels.push_back(install_once(rest[i], *jit_.fresh_binary(rest[i], info_.architecture)));
    }
  }
  return kernels;
}

std::optional<GpuKernel> JitGpu::find(const KernelRequest& request) {
  const std::shared_lock lock{loaded_mutex_};
  const auto found = loaded_.find(request);
  return found == loaded_.end() ? std::nullopt : std::optional{found->second};
}

GpuKernel JitGpu::install_once(const KernelRequest& request, const CompiledKernel& binary) {
  const std::scoped_lock installing{install_mutex_};
  if (const std::optional<GpuKernel> kernel = find(request)) return *kernel;
  const GpuKernel kernel = install(binary);
  const std::scoped_lock writing{loaded_mutex_};
  loaded_.emplace(request, kernel);
  return kernel;
}

}  // namespace sailfin::impl
