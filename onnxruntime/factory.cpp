// The plugin's entry points, and the factory that lists devices and makes providers.
#include <algorithm>
#include <list>
#include <sstream>

#include "provider.hpp"

namespace sailfin::onnx {
namespace {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(Version version);

 private:
  static Factory& of(OrtEpFactory* self) { return *static_cast<Factory*>(self); }

  OrtEpDevice* describe(const OrtHardwareDevice* hardware, Device device);
  std::size_t list_devices(std::span<const OrtHardwareDevice* const> found,
                           std::span<OrtEpDevice*> listed);
  OrtEp* make_provider(std::span<const OrtHardwareDevice* const> chosen,
                       const OrtSessionOptions* options, const OrtLogger* logger);
  Gpu* gpu_at(const OrtMemoryDevice* place);

  Version version_;
  std::list<Gpu> gpus_;
};

Factory::Factory(Version version) : OrtEpFactory{}, version_{version} {
  for (const Device device : devices()) {
    if (device.kind != DeviceKind::cpu) gpus_.emplace_back(device);
  }

  ort_version_supported = api_version;
  GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  GetVendor = [](const OrtEpFactory*) noexcept { return "sailfin"; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  GetVersion = [](const OrtEpFactory*) noexcept { return sailfin_version(); };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found,
                           std::size_t count, OrtEpDevice** listed, std::size_t room,
                           std::size_t* listed_count) noexcept {
    return guard([&] { *listed_count = of(self).list_devices({found, count}, {listed, room}); });
  };
  CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* chosen,
                const OrtKeyValuePairs* const*, std::size_t count, const OrtSessionOptions* options,
                const OrtLogger* logger, OrtEp** made) noexcept {
    return guard([&] { *made = of(self).make_provider({chosen, count}, options, logger); });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* made) noexcept { delete static_cast<Provider*>(made); };

  CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                       OrtAllocator** allocator) noexcept {
    *allocator = nullptr;
    return guard([&] {
      if (memory != nullptr)
        *allocator = of(self).gpu_at(Ort::GetEpApi().MemoryInfo_GetMemoryDevice(memory));
    });
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    static_cast<Gpu*>(allocator)->free_idle_memory();
  };
  CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept {
    std::list<Gpu>& gpus = of(self).gpus_;
    return guard([&] { *transfer = gpus.empty() ? nullptr : Gpu::new_transfer(gpus); });
  };
  IsStreamAware = [](const OrtEpFactory* self) noexcept {
    return !static_cast<const Factory*>(self)->gpus_.empty();
  };
  CreateSyncStreamForDevice = [](OrtEpFactory* self, const OrtMemoryDevice* place,
                                 const OrtKeyValuePairs*, OrtSyncStreamImpl** stream) noexcept {
    return guard([&] {
      Gpu* gpu = of(self).gpu_at(place);
      *stream = gpu == nullptr ? nullptr : gpu->new_stream();
    });
  };
}

OrtEpDevice* Factory::describe(const OrtHardwareDevice* hardware, Device device) {
  const Ort::KeyValuePairs metadata{
      {{"device", fmt::format("{}:{}", name(device.kind), device.index)}}};
  OrtEpDevice* described = nullptr;
  Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(this, hardware, metadata, nullptr, &described));
  return described;
}

std::size_t Factory::list_devices(std::span<const OrtHardwareDevice* const> found,
                                  std::span<OrtEpDevice*> listed) {
  std::size_t count = 0;
  const auto cpu =
      std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
  if (cpu != found.end() && !listed.empty()) listed[count++] = describe(*cpu, Device::cpu());
  for (const Gpu& gpu : gpus_) {
    if (count == listed.size()) break;
    listed[count] = describe(gpu.hardware(), gpu.handle().device());
    Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(listed[count++], gpu.memory()));
  }
  return count;
}

OrtEp* Factory::make_provider(std::span<const OrtHardwareDevice* const> chosen,
                              const OrtSessionOptions* options, const OrtLogger* logger) {
  if (chosen.size() != 1) reject("a sailfin session takes one device, not {}", chosen.size());
  const auto found = std::ranges::find(gpus_, chosen[0], &Gpu::hardware);
  Gpu* gpu = found == gpus_.end() ? nullptr : &*found;
  if (gpu != nullptr) gpu->prepare_session();
  return new Provider{gpu, Ort::ConstSessionOptions{options}, logger, version_};
}

Gpu* Factory::gpu_at(const OrtMemoryDevice* place) {
  const auto found = std::ranges::find_if(gpus_, [&](const Gpu& gpu) { return gpu.owns(place); });
  return found == gpus_.end() ? nullptr : &*found;
}

Version version_from(const char* text) {
  std::istringstream words{text};
  Version version{};
  for (int& part : version) (words >> part).ignore();
  return version;
}

}  // namespace
}  // namespace sailfin::onnx

using namespace sailfin::onnx;

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" SAILFIN_API OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                    const OrtApiBase* base,
                                                    const OrtLogger* /*logger*/,
                                                    OrtEpFactory** factories, std::size_t room,
                                                    std::size_t* count) {
  const OrtApi* api = base->GetApi(api_version);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "sailfin needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return guard([&] {
    *count = std::min<std::size_t>(room, 1);
    if (room > 0) factories[0] = new Factory{version_from(base->GetVersionString())};
  });
}

extern "C" SAILFIN_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)

/// For the Python package. ONNX Runtime's own error names no node, and it drops a provider's.
extern "C" SAILFIN_API const char* sailfin_onnxruntime_refusals() {
  return Provider::latest_refusals().c_str();
}
