#include "runtime/cuda/cuda.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "runtime/cuda/cuda_gpu.hpp"
#include "runtime/cuda/nvrtc.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"

namespace sailfin::impl {
namespace {

std::string version_text(cuda::Version version) {
  return text("{}.{}", version.major, version.minor);
}

/// Returns the number of devices.
int start_driver() {
  const cuda::Driver& driver = cuda::driver();
  if (const cuda::Version version = driver.version(); version.major < cuda::oldest_major_version) {
    fail(Status::not_initialized,
         "the NVIDIA driver supports CUDA {}, but sailfin needs {} or newer", version_text(version),
         cuda::oldest_major_version);
  }
  driver.must(Status::not_initialized, driver.init, 0U);
  int count = 0;
  driver.must(Status::not_initialized, driver.device_count, &count);
  return count;
}

struct Devices {
  int count = start_driver();
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> opened;
  std::vector<std::shared_ptr<Gpu>> reset;  ///< Kept, since others know a Gpu by its address.
};

Devices& devices() {
  // Never destroyed: plans may outlive static objects, and the driver may be gone before them.
  static Devices& all = *new Devices;
  return all;
}

}  // namespace

int cuda_device_count() {
  try {
    return devices().count;
  } catch (const Error&) {
    return 0;
  }
}

Jit& cuda_jit() {
  static Jit& jit = *new Jit{*new cuda::NvrtcCompiler, kernel_cache()};
  return jit;
}

std::shared_ptr<Gpu> open_cuda_device(int index) {
  Devices& all = devices();
  if (index < 0 || index >= all.count) {
    reject("there is no CUDA device {}: the driver reports {}, numbered from 0", index, all.count);
  }
  const std::scoped_lock lock{all.mutex};
  std::shared_ptr<Gpu>& gpu = all.opened[index];
  if (gpu && gpu->was_reset()) all.reset.push_back(std::move(gpu));
  if (!gpu) {
    const cuda::Driver& driver = cuda::driver();
    cuda::Ordinal device = 0;
    driver.must(Status::not_initialized, driver.device, &device, index);
    gpu = std::make_shared<cuda::CudaGpu>(device, cuda_jit());
  }
  return gpu;
}

std::string cuda_driver_version() { return version_text(cuda::driver().version()); }

std::string nvrtc_version() { return version_text(cuda::nvrtc().version()); }

}  // namespace sailfin::impl
