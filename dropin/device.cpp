#include "device.hpp"

#include <cstdlib>
#include <map>
#include <mutex>

#include "call.hpp"
#include "runtime/cuda/current_context.hpp"
#include "runtime/cuda/pools.hpp"
#include "runtime/hip/runtime.hpp"
#include "runtime/relaxed_capture.hpp"
#include "sailfin/library.hpp"

namespace sailfin::dropin {
namespace {

namespace cuda = impl::cuda;
namespace hip = impl::hip;

/// Stream-ordered memory. HIP's functions and constants for it are CUDA's, under other names.
template <class Vendor>
class Pool {
 public:
  struct Names {
    const char *create, *set, *allocate, *free;
  };

  Pool(const Vendor& vendor, const Names& names, int device)
      : vendor_{vendor},
        allocate_{vendor.library, names.allocate},
        free_{vendor.library, names.free} {
    // Less would be given back at each wait, and more would starve the program.
    std::uint64_t kept_bytes = 256 << 20;
    const cuda::PoolProperties properties{.device = device};
    const Call<void**, const cuda::PoolProperties*> create{vendor.library, names.create};
    const Call<void*, cuda::PoolAttribute, void*> set{vendor.library, names.set};
    const impl::RelaxedCapture relaxed{vendor};
    if (create(&pool_, &properties) == Result::success)
      set(pool_, cuda::PoolAttribute::release_threshold, &kept_bytes);
  }

  void lend(std::size_t bytes, Stream stream, const std::function<void(Workspace)>& use) const {
    if (pool_ == nullptr)
      leave("the call needs scratch memory, and the device has no memory pools");
    const impl::RelaxedCapture relaxed{vendor_};
    void* data = nullptr;
    vendor_.must(Status::allocation_failed, allocate_, &data, bytes, pool_, stream);
    const auto give_back = [&](void* lent) { free_(lent, stream); };
    const std::unique_ptr<void, decltype(give_back)> owner{data, give_back};
    use({data, bytes});
  }

 private:
  template <class... Parameters>
  using Call = typename Vendor::template Call<Parameters...>;
  using Result = std::invoke_result_t<Call<>>;

  const Vendor& vendor_;
  Call<void**, std::size_t, void*, Stream> allocate_;
  Call<void*, Stream> free_;
  void* pool_ = nullptr;
};

class CpuPlace final : public Place {
 public:
  using Place::Place;

  void lend_scratch(std::size_t bytes, Stream,
                    const std::function<void(Workspace)>& use) const override {
    const Buffer scratch{handle, bytes};
    use(scratch);
  }
};

cuda::Context primary_context(int device) {
  cuda::Context context = nullptr;
  cuda::driver().must(Status::not_initialized, cuda::driver().retain_primary_context, &context,
                      device);
  return context;
}

class CudaPlace final : public Place {
 public:
  explicit CudaPlace(Device device) : Place{device}, context{primary_context(device.index)} {
    const cuda::CurrentContext current{cuda::driver(), context};
    pool_.emplace(cuda::driver(),
                  Pool<cuda::Driver>::Names{"cuMemPoolCreate", "cuMemPoolSetAttribute",
                                            "cuMemAllocFromPoolAsync", "cuMemFreeAsync"},
                  device.index);
  }

  void lend_scratch(std::size_t bytes, Stream stream,
                    const std::function<void(Workspace)>& use) const override {
    const cuda::CurrentContext current{cuda::driver(), context};
    pool_->lend(bytes, stream, use);
  }

  const cuda::Context context;  // NOLINT(misc-misplaced-const)

 private:
  std::optional<Pool<cuda::Driver>> pool_;
};

class HipPlace final : public Place {
 public:
  explicit HipPlace(Device device)
      : Place{device},
        pool_{hip::runtime(),
              {"hipMemPoolCreate", "hipMemPoolSetAttribute", "hipMallocFromPoolAsync",
               "hipFreeAsync"},
              device.index} {}

  void lend_scratch(std::size_t bytes, Stream stream,
                    const std::function<void(Workspace)>& use) const override {
    pool_.lend(bytes, stream, use);
  }

 private:
  Pool<hip::Runtime> pool_;
};

template <class Kind>
std::shared_ptr<const Kind> place_of(Device device) {
  static std::mutex mutex;
  static auto& places = *new std::map<int, std::shared_ptr<const Kind>>;
  const std::scoped_lock lock{mutex};
  auto& place = places[device.index];
  if (!place || place->handle.was_reset()) place = std::make_shared<const Kind>(device);
  return place;
}

std::shared_ptr<const Place> current_cuda_place() {
  const cuda::Driver& driver = cuda::driver();
  driver.must(Status::not_initialized, driver.init, 0U);
  cuda::Context context = nullptr;
  driver.must(Status::not_initialized, driver.current_context, &context);
  int device = 0;
  if (context != nullptr) {
    const cuda::Driver::Call<int*> device_of_context{driver.library, "cuCtxGetDevice"};
    const cuda::Driver::Call<int, unsigned*, int*> primary_state{driver.library,
                                                                 "cuDevicePrimaryCtxGetState"};
    unsigned flags = 0;
    int is_active = 0;
    driver.must(Status::not_initialized, device_of_context, &device);
    // Retaining it would otherwise make a second context.
    driver.must(Status::not_initialized, primary_state, device, &flags, &is_active);
    if (is_active == 0 || context != place_of<CudaPlace>(Device::cuda(device))->context)
      leave("the handle was made in a context other than the device's primary one");
  }
  return place_of<CudaPlace>(Device::cuda(device));
}

std::shared_ptr<const Place> current_hip_place() {
  int device = 0;
  hip::runtime().must(Status::not_initialized, hip::runtime().current_device, &device);
  return place_of<HipPlace>(Device::hip(device));
}

bool is_on_cpu() {
  const char* value = std::getenv("SAILFIN_DROPIN_DEVICE");
  return value != nullptr && sailfin::detail::same_but_for_case(value, "cpu");
}

}  // namespace

bool wants_vendors(const char* variable, std::string& why_not) {
  if (!is_on_cpu() || std::getenv(variable) != nullptr) return true;
  why_not = "the handles are on the CPU";
  return false;
}

std::shared_ptr<const Place> current_place() {
  if (is_on_cpu()) return place_of<CpuPlace>(Device::cpu());
  const bool is_cuda = api().gpu == DeviceKind::cuda;
  // A backend plan cannot go to the vendor's library once its compile has failed.
  if (api().vendors) version(is_cuda ? Library::nvrtc : Library::hiprtc);
  return is_cuda ? current_cuda_place() : current_hip_place();
}

}  // namespace sailfin::dropin
