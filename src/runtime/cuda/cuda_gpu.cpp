#include "runtime/cuda/cuda_gpu.hpp"

#include <array>
#include <bit>

#include "core/error.hpp"
#include "runtime/cuda/current_context.hpp"
#include "runtime/cuda/recording.hpp"
#include "runtime/relaxed_capture.hpp"

namespace sailfin::impl::cuda {
namespace {

constexpr int oldest_capability = 75;

GpuInfo describe(const Driver& driver, Ordinal device) {
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    driver.must(Status::not_initialized, driver.device_attribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  driver.must(Status::not_initialized, driver.device_name, name.data(), int{name.size() - 1},
              device);

  using enum DeviceAttribute;
  const int capability = attribute(capability_major) * 10 + attribute(capability_minor);
  if (capability < oldest_capability) {
    fail(Status::architecture_mismatch, "{} is sm_{}, but sailfin needs sm_{} or newer",
         name.data(), capability, oldest_capability);
  }
  return {.name = name.data(),
          // Only sm_90a has Hopper's tensor-core instructions.
          .architecture = text("sm_{}{}", capability, capability == 90 ? "a" : ""),
          .multiprocessors = attribute(multiprocessors),
          .lanes = attribute(warp_size),
          .threads_per_multiprocessor = attribute(threads_per_multiprocessor),
          .shared_bytes_per_block = attribute(shared_bytes_per_block),
          .shared_bytes_per_multiprocessor = attribute(shared_bytes_per_multiprocessor)};
}

/// Older drivers cannot capture such launches in a graph.
bool can_start_early(const Driver& driver, Ordinal device) {
  int major = 0;
  driver.must(Status::not_initialized, driver.device_attribute, &major,
              DeviceAttribute::capability_major, device);
  return major >= 9 && driver.version() >= Version{12, 3};
}

Result allow_shared_bytes(const Driver& driver, Function function, std::int64_t bytes) {
  int static_bytes = 0;
  const Result result =
      driver.function_attribute(&static_bytes, FunctionAttribute::static_shared_bytes, function);
  if (result != Result::success) return result;
  return driver.set_function_attribute(function, FunctionAttribute::most_dynamic_shared_bytes,
                                       static_cast<int>(bytes) - static_bytes);
}

bool refuses_image(Result result) {
  return result == Result::invalid_image || result == Result::invalid_source ||
         result == Result::no_binary_for_gpu || result == Result::unsupported_ptx_version;
}

}  // namespace

CudaGpu::CudaGpu(Ordinal device, Jit& jit)
    : JitGpu{describe(driver(), device), jit},
      device_{device},
      can_start_early_{can_start_early(driver(), device)},
      miswrites_small_maps_{driver().version() <= Version{13, 1}} {}

bool CudaGpu::was_reset() const {
  Context context = context_.load(std::memory_order_acquire);
  if (context == nullptr) return false;
  unsigned long long id = 0;
  const Result result = driver_.context_id(context, &id);
  if (result == Result::success) return id != context_id_.load(std::memory_order_relaxed);
  return result == Result::context_is_destroyed || result == Result::invalid_context;
}

Context CudaGpu::primary_context() {
  if (was_reset()) {
    fail(Status::not_initialized,
         "{} has been reset since this handle was made; make a new handle, and new plans",
         info().name);
  }
  Context context = context_.load(std::memory_order_acquire);
  if (context != nullptr) return context;
  // Racing threads receive the same context, and it is never released.
  driver_.must(Status::not_initialized, driver_.retain_primary_context, &context, device_);
  unsigned long long id = 0;
  driver_.must(Status::not_initialized, driver_.context_id, context, &id);
  context_id_.store(id, std::memory_order_relaxed);
  context_.store(context, std::memory_order_release);
  return context;
}

GpuKernel CudaGpu::install(const CompiledKernel& binary) {
  const CurrentContext current{driver_, primary_context()};
  const RelaxedCapture relaxed{driver_};

  Module module = nullptr;
  Function function = nullptr;
  Result result = driver_.load_module(&module, binary.image.data());
  // The driver loads lazily. Asking for the function loads it now, not at its first launch.
  if (result == Result::success) {
    result = driver_.module_function(&function, module, binary.symbol.c_str());
    if (result == Result::success)
      result = allow_shared_bytes(driver_, function, info().shared_bytes_per_block);
    if (result != Result::success) driver_.unload_module(module);
  }
  if (result != Result::success) {
    driver_.raise(result,
                  refuses_image(result) ? Status::architecture_mismatch : Status::execution_failed,
                  text("loading {} from {} on {}", binary.symbol, binary.compiler, info().name));
  }
  return {function};
}

void CudaGpu::launch(GpuKernel kernel, LaunchShape shape, std::span<const std::byte> arguments,
                     void* stream) {
  const CurrentContext current{driver_, primary_context()};
  void* parameter = const_cast<std::byte*>(arguments.data());  // The driver only reads it.
  std::array<LaunchAttribute, 2> attributes;
  unsigned count = 0;
  if (shape.starts_early && can_start_early_)
    attributes.at(count++) = {LaunchAttributeId::starts_early, {1}};
  if (shape.cluster > 1)
    attributes.at(count++) = {LaunchAttributeId::cluster, {static_cast<int>(shape.cluster), 1, 1}};
  const LaunchConfig config{{shape.blocks, 1, 1}, {shape.threads, 1, 1},
                            shape.shared_bytes,   stream,
                            attributes.data(),    count};
  if (Recording* recording = Recording::current())
    return recording->add(config, kernel.function, &parameter);
  const Result result = driver_.launch(&config, kernel.function, &parameter, nullptr);
  if (result != Result::success) {
    driver_.raise(result, Status::execution_failed,
                  text("launching {} blocks of {} threads with {} shared bytes", shape.blocks,
                       shape.threads, shape.shared_bytes));
  }
}

void CudaGpu::encode_tensor_map(const TensorMapSpec& spec, void* tensor, void* map) {
  const CurrentContext current{driver_, primary_context()};
  constexpr std::array types{MapType::any_16_bits, MapType::f32, MapType::tf32};
  const MapType type = types.at(static_cast<std::size_t>(spec.element));
  const auto encode = [&](const auto& call, auto... shape) {
    driver_.must(Status::execution_failed, call, map, type, spec.rank, tensor, spec.extents.data(),
                 spec.stride_bytes.data(), shape..., spec.steps.data(), MapInterleave::none,
                 spec.box[0] * spec.element_bytes() == 128 ? MapSwizzle::of_128_bytes
                                                           : MapSwizzle::of_64_bytes,
                 MapPromotion::to_128_bytes, MapFill::zeros);
  };
  if (spec.pixels == 0) {
    encode(driver_.encode_boxes, spec.box.data());
  } else {
    encode(driver_.encode_pixels, spec.lower_corner.data(), spec.upper_corner.data(), spec.box[0],
           spec.pixels);
  }
  if (!miswrites_small_maps_) return;

  // Those drivers set a bit that is wrong for a small tensor. A later one's map is its own affair.
  constexpr std::uint64_t small_bytes = 128 << 10;
  std::uint64_t bytes = spec.element_bytes() * spec.extents[0];
  for (unsigned i = 1; i < spec.rank; ++i)
    bytes += (spec.extents.at(i) - 1) * spec.stride_bytes.at(i - 1);
  if (bytes < small_bytes) static_cast<std::uint64_t*>(map)[1] &= ~(std::uint64_t{1} << 21U);
}

void CudaGpu::with_context(void (*work)(void*), void* context) {
  if (Recording::current() != nullptr)
    fail(Status::not_supported, "only sailfin's own kernels can be added to a CUDA graph");
  const CurrentContext current{driver_, primary_context()};
  work(context);
}

bool CudaGpu::is_capturing(void* stream) {
  if (Recording::current() != nullptr) return true;
  const CurrentContext current{driver_, primary_context()};
  CaptureStatus status = CaptureStatus::none;
  const Result result = driver_.is_capturing(stream, &status);
  // The default stream is unusable while a stream that it waits for is capturing.
  if (result == Result::stream_capture_implicit) return true;
  if (result != Result::success) {
    driver_.raise(result, Status::execution_failed, driver_.is_capturing.name());
  }
  return status != CaptureStatus::none;
}

void* CudaGpu::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const CurrentContext current{driver_, primary_context()};
  Address address = 0;
  if (const Result result = driver_.allocate(&address, bytes); result != Result::success) {
    driver_.raise(result, Status::allocation_failed,
                  text("allocating {} bytes on {}", bytes, info().name));
  }
  return std::bit_cast<void*>(address);
}

void CudaGpu::free(void* data) {
  if (data == nullptr) return;
  const CurrentContext current{driver_, primary_context()};
  driver_.must(Status::execution_failed, driver_.free, std::bit_cast<Address>(data));
}

void CudaGpu::copy(void* to, const void* from, std::size_t bytes, void* stream) {
  if (bytes == 0) return;
  const CurrentContext current{driver_, primary_context()};
  driver_.must(Status::execution_failed, driver_.copy, std::bit_cast<Address>(to),
               std::bit_cast<Address>(from), bytes, stream);
}

void CudaGpu::synchronize(void* stream) {
  const CurrentContext current{driver_, primary_context()};
  driver_.must(Status::execution_failed, driver_.synchronize, stream);
}

void* CudaGpu::create_stream() {
  const CurrentContext current{driver_, primary_context()};
  Stream stream = nullptr;
  driver_.must(Status::execution_failed, driver_.create_stream, &stream, 0U);
  return stream;
}

void CudaGpu::destroy_stream(void* stream) {
  const CurrentContext current{driver_, primary_context()};
  driver_.must(Status::execution_failed, driver_.destroy_stream, stream);
}

void* CudaGpu::map_host_memory(void* pages, std::size_t bytes) {
  const CurrentContext current{driver_, primary_context()};
  const RelaxedCapture relaxed{driver_};
  driver_.must(Status::execution_failed, driver_.register_host, pages, bytes, register_for_device);
  Address address = 0;
  driver_.must(Status::execution_failed, driver_.host_address, &address, pages, 0U);
  return std::bit_cast<void*>(address);
}

}  // namespace sailfin::impl::cuda
