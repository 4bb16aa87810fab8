#include "runtime/hip/hip_gpu.hpp"

#include <bit>

#include "core/error.hpp"
#include "runtime/relaxed_capture.hpp"

namespace sailfin::impl::hip {
namespace {

/// Makes a device this thread's for a scope.
class CurrentDevice {
 public:
  CurrentDevice(const Runtime& api, int device) : api_{api}, device_{device} {
    api.must(Status::execution_failed, api.current_device, &earlier_);
    if (earlier_ != device) api.must(Status::execution_failed, api.set_device, device);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (earlier_ != device_) api_.set_device(earlier_);
  }

 private:
  const Runtime& api_;
  int device_;
  int earlier_ = 0;
};

GpuInfo describe(const Runtime& api, int device) {
  DeviceProperties properties{};
  api.must(Status::not_initialized, api.device_properties, &properties, device);
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    api.must(Status::not_initialized, api.device_attribute, &value, which, device);
    return value;
  };
  // Code that names no features runs with any.
  const std::string target = properties.architecture.data();
  using enum DeviceAttribute;
  const int shared_bytes = attribute(shared_bytes_per_block);
  return {.name = properties.name.data(),
          .architecture = target.substr(0, target.find(':')),
          .multiprocessors = attribute(multiprocessors),
          .lanes = attribute(warp_size),
          .threads_per_multiprocessor = attribute(threads_per_multiprocessor),
          .shared_bytes_per_block = shared_bytes,
          .shared_bytes_per_multiprocessor = shared_bytes};
}

}  // namespace

HipGpu::HipGpu(int device, Jit& jit) : JitGpu{describe(runtime(), device), jit}, device_{device} {}

template <class... Parameters, class... Arguments>
void HipGpu::call(const Runtime::Call<Parameters...>& function, Arguments... arguments) const {
  const CurrentDevice current{api_, device_};
  api_.must(Status::execution_failed, function, arguments...);
}

GpuKernel HipGpu::install(const CompiledKernel& binary) {
  const CurrentDevice current{api_, device_};
  const RelaxedCapture relaxed{api_};
  Module module = nullptr;
  Function function = nullptr;
  Result result = api_.load_module(&module, binary.image.data());
  if (result == Result::success) {
    result = api_.module_function(&function, module, binary.symbol.c_str());
    if (result != Result::success) api_.unload_module(module);
  }
  if (result == Result::success) return {function};
  const bool is_refused = result == Result::invalid_image || result == Result::no_binary_for_gpu;
  api_.raise(result, is_refused ? Status::architecture_mismatch : Status::execution_failed,
             text("loading {} from {} on {}", binary.symbol, binary.compiler, info().name));
}

void HipGpu::launch(GpuKernel kernel, LaunchShape shape, std::span<const std::byte> arguments,
                    void* stream) {
  const CurrentDevice current{api_, device_};
  std::size_t bytes = arguments.size();
  const auto key = [](LaunchKey which) { return std::bit_cast<void*>(which); };
  std::array<void*, 5> extra{key(LaunchKey::arguments),
                             const_cast<std::byte*>(arguments.data()),  // It is only read.
                             key(LaunchKey::argument_bytes), &bytes, key(LaunchKey::end)};
  const Result result = api_.launch(kernel.function, shape.blocks, 1, 1, shape.threads, 1, 1,
                                    shape.shared_bytes, stream, nullptr, extra.data());
  if (result != Result::success) {
    api_.raise(result, Status::execution_failed,
               text("launching {} blocks of {} threads with {} shared bytes", shape.blocks,
                    shape.threads, shape.shared_bytes));
  }
}

void HipGpu::encode_tensor_map(const TensorMapSpec& /*spec*/, void* /*tensor*/, void* /*map*/) {
  fail(Status::internal_error, "{} has no TMA", info().name);
}

void HipGpu::with_context(void (*work)(void*), void* context) {
  const CurrentDevice current{api_, device_};
  work(context);
}

bool HipGpu::is_capturing(void* stream) {
  const CurrentDevice current{api_, device_};
  CaptureStatus status = CaptureStatus::none;
  const Result result = api_.is_capturing(stream, &status);
  if (result == Result::success) return status != CaptureStatus::none;
  // The default stream is unusable while a stream that it waits for is capturing.
  if (result != Result::stream_capture_implicit)
    api_.raise(result, Status::execution_failed, api_.is_capturing.name());
  api_.take_last_error();
  return true;
}

void* HipGpu::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const CurrentDevice current{api_, device_};
  void* data = nullptr;
  if (const Result result = api_.allocate(&data, bytes); result != Result::success) {
    api_.raise(result, Status::allocation_failed,
               text("allocating {} bytes on {}", bytes, info().name));
  }
  return data;
}

void HipGpu::free(void* data) {
  if (data != nullptr) call(api_.free, data);
}

void HipGpu::copy(void* to, const void* from, std::size_t bytes, void* stream) {
  if (bytes != 0) call(api_.copy, to, from, bytes, CopyKind::by_address, stream);
}

void HipGpu::synchronize(void* stream) { call(api_.synchronize, stream); }

void* HipGpu::create_stream() {
  Stream stream = nullptr;
  call(api_.create_stream, &stream);
  return stream;
}

void HipGpu::destroy_stream(void* stream) { call(api_.destroy_stream, stream); }

void* HipGpu::map_host_memory(void* pages, std::size_t bytes) {
  const RelaxedCapture relaxed{api_};
  call(api_.register_host, pages, bytes, register_for_device);
  void* address = nullptr;
  call(api_.host_address, &address, pages, 0U);
  return address;
}

}  // namespace sailfin::impl::hip
