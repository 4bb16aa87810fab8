#include "gpu.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <tuple>
#include <utility>

#include "node.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin::onnx {
namespace {

constexpr std::uint32_t nvidia = 0x10DE;
constexpr std::uint32_t amd = 0x1002;

/// Four sizes for each power of two, so that changing shapes leave a bounded set of blocks.
std::size_t block_bytes(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 4, 512);
  return std::max((bytes + step - 1) / step * step, bytes);
}

const OrtMemoryDevice* place_of(const OrtValue* value) {
  return Ort::GetEpApi().Value_GetMemoryDevice(value);
}

bool is_host(const OrtMemoryDevice* place) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(place) == OrtMemoryInfoDeviceType_CPU;
}

Stream handle_of(OrtSyncStream* stream) {
  return stream == nullptr ? nullptr : Ort::GetApi().SyncStream_GetHandle(stream);
}

struct Notification : Implements<OrtSyncNotificationImpl, Notification> {
  explicit Notification(Gpu& owner) : gpu{&owner}, stream{owner.stream()} {
    Activate = [](OrtSyncNotificationImpl*) noexcept -> OrtStatus* { return nullptr; };
    WaitOnHost = [](OrtSyncNotificationImpl* self) noexcept {
      Gpu& gpu = *static_cast<Notification*>(self)->gpu;
      return guard([&] { gpu.wait(); });
    };
    WaitOnDevice = [](OrtSyncNotificationImpl* self, OrtSyncStream* consumer) noexcept {
      return handle_of(consumer) == static_cast<Notification*>(self)->stream
                 ? nullptr
                 : self->WaitOnHost(self);
    };
  }

  Gpu* gpu;
  Stream stream;
};

struct SyncStream : Implements<OrtSyncStreamImpl, SyncStream> {
  explicit SyncStream(Gpu& owner) : gpu{&owner}, stream{owner.stream()} {
    GetHandle = [](OrtSyncStreamImpl* self) noexcept {
      return static_cast<SyncStream*>(self)->stream;
    };
    CreateNotification = [](OrtSyncStreamImpl* self, OrtSyncNotificationImpl** made) noexcept {
      return guard([&] {
        *made = std::make_unique<Notification>(*static_cast<SyncStream*>(self)->gpu).release();
      });
    };
    Flush = [](OrtSyncStreamImpl* self) noexcept {
      return guard([&] { static_cast<SyncStream*>(self)->gpu->wait(); });
    };
    OnSessionRunEnd = [](OrtSyncStreamImpl*) noexcept -> OrtStatus* { return nullptr; };
  }

  Gpu* gpu;
  Stream stream;
};

struct Transfer : Implements<OrtDataTransferImpl, Transfer> {
  explicit Transfer(std::list<Gpu>& all) : gpus{&all} {
    // NOLINTNEXTLINE(*-exception-escape): GetEpApi throws only in a build that has no plugins.
    CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
                 const OrtMemoryDevice* to) noexcept {
      return static_cast<const Transfer*>(self)->gpu_between(from, to) != nullptr;
    };
    CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to,
                     OrtSyncStream** streams, std::size_t count) noexcept {
      return guard([&] {
        for (std::size_t i = 0; i < count; ++i) {
          Gpu* gpu = static_cast<Transfer*>(self)->gpu_between(place_of(from[i]), place_of(to[i]));
          if (gpu == nullptr) throw Error{Status::not_supported, "no copy joins those two devices"};
          gpu->copy(to[i], from[i], streams == nullptr ? nullptr : handle_of(streams[i]));
        }
      });
    };
  }

  [[nodiscard]] Gpu* gpu_between(const OrtMemoryDevice* a, const OrtMemoryDevice* b) const {
    const auto found = std::ranges::find_if(*gpus, [&](const Gpu& gpu) {
      return gpu.owns(a) ? is_host(b) || gpu.owns(b) : is_host(a) && gpu.owns(b);
    });
    return found == gpus->end() ? nullptr : &*found;
  }

  std::list<Gpu>* gpus;
};

struct CopyKernel : Implements<OrtKernelImpl, CopyKernel> {
  explicit CopyKernel(Gpu& owner) : gpu{&owner} {
    Compute = [](OrtKernelImpl* self, OrtKernelContext* raw) noexcept {
      return guard([&] {
        const Ort::KernelContext context{raw};
        const Ort::ConstValue from = context.GetInput(0);
        const Ort::UnownedValue to =
            context.GetOutput(0, from.GetTensorTypeAndShapeInfo().GetShape());
        static_cast<CopyKernel*>(self)->gpu->copy(to, from, context.GetGPUComputeStream());
      });
    };
  }

  Gpu* gpu;
};

}  // namespace

Gpu::Gpu(Device device)
    : OrtAllocator{},
      handle_{device},
      vendor_id_{device.kind == DeviceKind::hip ? amd : nvidia},
      index_{static_cast<std::uint32_t>(device.index)},
      memory_{
          "sailfin", OrtMemoryInfoDeviceType_GPU, vendor_id_, index_, OrtDeviceMemoryType_DEFAULT,
          0,         OrtDeviceAllocator} {
  version = api_version;
  AllocOnStream = [](OrtAllocator* self, std::size_t bytes, OrtSyncStream* user) noexcept {
    void* data = nullptr;  // No error can be returned here; memory_of gives it later.
    const Ort::Status ignored{
        guard([&] { data = static_cast<Gpu*>(self)->take(bytes, handle_of(user)); })};
    return data;
  };
  Alloc = [](OrtAllocator* self, std::size_t bytes) noexcept {
    return self->AllocOnStream(self, bytes, nullptr);
  };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* data) noexcept {
    const Ort::Status ignored{guard([&] { static_cast<Gpu*>(self)->give_back(data); })};
  };
  Info = [](const OrtAllocator* self) noexcept { return static_cast<const Gpu*>(self)->memory(); };
  Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(
      OrtHardwareDeviceType_GPU, vendor_id_, index_, vendor_id_ == nvidia ? "NVIDIA" : "AMD",
      nullptr, &hardware_));
}

bool Gpu::owns(const OrtMemoryDevice* place) const {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(place) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(place) == vendor_id_ &&
         api.MemoryDevice_GetDeviceId(place) == index_;
}

void Gpu::prepare_session() {
  const Device device = handle_.device();
  try {
    if (handle_.was_reset()) {
      const std::scoped_lock lock{checking_mutex_, mutex_};
      // The driver will give out their addresses again.
      if (!lent_.empty() || !borrowed_.empty() || !cuda_.expired())
        reject("it was reset, and sessions or tensors from before still exist");
      idle_.clear();
      stream_.reset();
      checking_stream_.reset();
      handle_ = Handle{device};
    }
    // Only a compile shows whether there is a compiler for it, or else a precompiled cache.
    Graph graph;
    graph.output(activate(graph, graph.input("x", {DType::f32, {1}}), {Function::relu}));
    std::ignore = graph.build(handle_);
  } catch (const Error& error) {
    throw Error{error.status(), fmt::format("sailfin cannot use {}:{}: {}", name(device.kind),
                                            device.index, error.what())};
  }
}

Stream Gpu::stream() {
  const std::lock_guard lock{mutex_};
  return stream_ ? stream_->get() : stream_.emplace(handle_).get();
}

std::shared_ptr<Cuda> Gpu::share_cuda() {
  if (vendor_id_ != nvidia) return nullptr;
  Stream own = stream();
  const std::lock_guard lock{mutex_};
  std::shared_ptr<Cuda> shared = cuda_.lock();
  if (!shared) cuda_ = shared = std::make_shared<Cuda>(handle_, own);
  return shared;
}

std::shared_ptr<Cuda> Gpu::cuda() {
  const std::lock_guard lock{mutex_};
  return cuda_.lock();
}

void Gpu::wait() {
  const auto scope = Cuda::enter(cuda());
  handle_.synchronize(stream());
}

void Gpu::wait_for_all() {
  const auto scope = Cuda::enter(cuda());
  std::ignore = allocate(1);  // Freeing memory waits for every stream.
  wait();
}

void Gpu::run_checked(const Plan& plan, std::span<const Binding> bindings, Workspace workspace) {
  wait();
  const std::lock_guard lock{checking_mutex_};
  Stream alone =
      checking_stream_ ? checking_stream_->get() : checking_stream_.emplace(handle_).get();
  plan.run(bindings, workspace, alone);
  handle_.synchronize(alone);
}

void* Gpu::take(std::size_t bytes, Stream user) {
  if (bytes == 0) return nullptr;
  const std::shared_ptr<Cuda> shared = cuda();
  const auto scope = Cuda::enter(shared);
  if (shared && shared->has_pool()) {
    const Memory memory = borrow(*shared, bytes);
    if (user != stream()) wait();
    const std::lock_guard lock{mutex_};
    return borrowed_.emplace(memory.get(), memory).first->first;
  }
  bytes = block_bytes(bytes);
  std::unique_lock lock{mutex_};
  auto idle = idle_.extract(bytes);
  lock.unlock();
  Buffer block = idle ? std::move(idle.mapped()) : allocate(bytes);
  void* data = block.data();
  lock.lock();
  lent_.emplace(data, std::move(block));
  return data;
}

Buffer Gpu::allocate(std::size_t bytes) try { return {handle_, bytes}; } catch (const Error&) {
  free_idle_memory();
  return {handle_, bytes};
}

Memory Gpu::borrow(const Cuda& cuda, std::size_t bytes) try {
  return cuda.borrow(bytes);
} catch (const Error&) {
  free_idle_memory();
  return cuda.borrow(bytes);
}

void Gpu::give_back(void* data) {
  const std::lock_guard lock{mutex_};
  borrowed_.erase(data);
  if (auto block = lent_.extract(data)) {
    const std::size_t bytes = block.mapped().bytes();
    idle_.emplace(bytes, std::move(block.mapped()));
  }
}

void Gpu::free_idle_memory() {
  const std::shared_ptr<Cuda> shared = cuda();
  const auto scope = Cuda::enter_to_free(shared);
  if (shared && scope.is_entered()) shared->trim();
  const std::lock_guard lock{mutex_};
  idle_.clear();
}

void Gpu::copy(OrtValue* to, const OrtValue* from, Stream given) {
  void* target = memory_of(Ort::ConstValue{to});
  const void* source = memory_of(Ort::ConstValue{from});
  const std::size_t bytes = Ort::ConstValue{from}.GetTensorSizeInBytes();
  const void* on_host = is_host(place_of(to)) ? target : is_host(place_of(from)) ? source : nullptr;
  in_order(given, [&] {
    const std::shared_ptr<Cuda> shared = cuda();
    const auto scope = Cuda::enter(shared);
    if (shared && on_host != nullptr && shared->stages(on_host, bytes)) {
      on_host == target ? shared->download(target, source, bytes)
                        : shared->upload(target, source, bytes);
      on_host = nullptr;
    } else {
      handle_.copy(target, source, bytes, stream());
    }
  });
  // ONNX Runtime reuses host memory as soon as this returns.
  if (given == nullptr || on_host != nullptr) wait();
}

OrtSyncStreamImpl* Gpu::new_stream() { return new SyncStream{*this}; }

OrtDataTransferImpl* Gpu::new_transfer(std::list<Gpu>& gpus) { return new Transfer{gpus}; }

void Gpu::add_copy_kernels(Ort::KernelRegistry& registry) {
  const auto create = [](void* gpu, const OrtKernelInfo*, OrtKernelImpl** kernel) noexcept {
    return guard(
        [&] { *kernel = std::make_unique<CopyKernel>(*static_cast<Gpu*>(gpu)).release(); });
  };
  for (const bool to_host : {false, true}) {
    Ort::KernelDefBuilder kernel;
    kernel.SetOperatorType(to_host ? "MemcpyToHost" : "MemcpyFromHost")
        .SetDomain("")
        .SetSinceVersion(1, INT_MAX)
        .SetExecutionProvider(provider_name);
    if (to_host) {
      kernel.SetOutputMemType(0, OrtMemTypeCPUOutput);
    } else {
      kernel.SetInputMemType(0, OrtMemTypeCPUInput);
    }
    Ort::ThrowOnError(registry.AddKernel(kernel.Build(), create, this));
  }
}

}  // namespace sailfin::onnx
