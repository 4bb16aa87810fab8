#include "runtime/hip/hip.hpp"

#include <map>
#include <mutex>

#include "core/error.hpp"
#include "runtime/hip/hip_gpu.hpp"
#include "runtime/hip/hiprtc.hpp"
#include "runtime/hip/hiprtc_compiler.hpp"

namespace sailfin::impl {
namespace {

int count_devices() {
  const hip::Runtime& api = hip::runtime();
  int count = 0;
  api.must(Status::not_initialized, api.device_count, &count);
  return count;
}

struct Devices {
  int count = count_devices();
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> opened;
};

Devices& devices() {
  // Never destroyed: plans may outlive static objects, and the runtime may be gone before them.
  static Devices& all = *new Devices;
  return all;
}

}  // namespace

int hip_device_count() {
  try {
    return devices().count;
  } catch (const Error&) {
    return 0;
  }
}

Jit& hip_jit() {
  static Jit& jit = *new Jit{*new hip::HiprtcCompiler, kernel_cache()};
  return jit;
}

std::shared_ptr<Gpu> open_hip_device(int index) {
  Devices& all = devices();
  if (index < 0 || index >= all.count)
    reject("there is no HIP device {}: the runtime reports {}, numbered from 0", index, all.count);
  const std::scoped_lock lock{all.mutex};
  std::shared_ptr<Gpu>& gpu = all.opened[index];
  if (!gpu) gpu = std::make_shared<hip::HipGpu>(index, hip_jit());
  return gpu;
}

std::string hip_runtime_version() {
  const hip::Runtime& api = hip::runtime();
  int number = 0;
  api.must(Status::not_initialized, api.get_version, &number);
  return text("{}.{}", number / 10'000'000, number / 100'000 % 100);
}

std::string hiprtc_version() { return hip::hiprtc().version(); }

}  // namespace sailfin::impl
