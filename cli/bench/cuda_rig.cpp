#include <array>
#include <bit>
#include <optional>

#include "bench/rig.hpp"
#include "library.hpp"

namespace sailfin::cli {
namespace {

constexpr const char* kernels_ptx =
#include "cuda_rig.inc"
    ;

constexpr int rounds = 7;
constexpr unsigned block_threads = 128;
constexpr unsigned stream_non_blocking = 1;
constexpr int capture_thread_local = 1;

/// The driver's handles are all pointers, and its results all ints.
class Driver {
 public:
  /// The arguments' types must be the function's own.
  template <class... Arguments>
  int attempt(const char* function, Arguments... arguments) const {
    return library_.require<int(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void operator()(const char* function, Arguments... arguments) const {
    const int result = attempt(function, arguments...);
    if (result == 0) return;
    const char* reason = nullptr;
    attempt("cuGetErrorString", result, &reason);
    fail("{} failed: {} (CUDA error {})", function, reason != nullptr ? reason : "unknown", result);
  }

 private:
  LoadedLibrary library_{"libcuda.so.1"};
};

class CudaRig : public Rig {
 public:
  explicit CudaRig(Handle handle) : handle_{std::move(handle)} {
    int device = 0;
    void* context = nullptr;
    cuda_("cuInit", 0U);
    cuda_("cuDeviceGet", &device, handle_.device().index);
    cuda_("cuDevicePrimaryCtxRetain", &context, device);
    cuda_("cuCtxSetCurrent", context);
    stream_ = create("cuStreamDestroy_v2", "cuStreamCreate", stream_non_blocking);
    start_ = create("cuEventDestroy_v2", "cuEventCreate", 0U);
    end_ = create("cuEventDestroy_v2", "cuEventCreate", 0U);
    module_ = create("cuModuleUnload", "cuModuleLoadData", kernels_ptx);
  }

  [[nodiscard]] Stream stream() const override { return stream_.get(); }

  double time(const std::function<void()>& round) override {
    round();  // Whatever a library sets up on first use must not fall inside the capture.
    handle_.synchronize(stream());
    const Owned graph = capture(round);
    const Owned executable =
        create("cuGraphExecDestroy", "cuGraphInstantiateWithFlags", graph.get(), 0ULL);
    const auto replay = [&] { cuda_("cuGraphLaunch", executable.get(), stream()); };
    replay();
    std::vector<double> times;
    for (int i = 0; i < rounds; ++i) {
      replay();  // Keeps the GPU busy while the timed replays are queued.
      cuda_("cuEventRecord", start_.get(), stream());
      replay();
      replay();
      cuda_("cuEventRecord", end_.get(), stream());
      cuda_("cuEventSynchronize", end_.get());
      float milliseconds = 0;
      cuda_("cuEventElapsedTime", &milliseconds, start_.get(), end_.get());
      times.push_back(milliseconds * 1000.0 / 2);
    }
    return median(times);
  }

  double time_copies(std::span<const Copy> copies, std::size_t bytes) override {
    const auto vectors = static_cast<std::int64_t>(bytes / 16);
    void* copy_kernel = kernel("copy");
    return time([&] {
      for (const Copy& copy : copies) {
        launch(copy_kernel, (vectors + 1) / 2, copy.to, copy.from, vectors);
      }
    });
  }

  void poison(void* data, std::size_t bytes) override {
    cuda_("cuMemsetD8Async", data, poison_byte, bytes, stream());
  }

  std::int64_t count_poison(const void* data, const TensorDesc& packed) override {
    std::int64_t count = 0;
    std::byte* total = staging(sizeof count);
    handle_.copy(total, &count, sizeof count, stream());
    launch(kernel("count_poison"), std::min<std::int64_t>(packed.elements(), 1 << 20), total, data,
           packed.elements(), size_of(packed.type));
    handle_.copy(&count, total, sizeof count, stream());
    handle_.synchronize(stream());
    return count;
  }

  Bytes gather(const void* data, DType type, const Runs& runs) override {
    const std::int64_t parts = size_of(type) / 2;
    const std::int64_t total_parts = runs.elements() * parts;
    const std::size_t starts_bytes = std::span{runs.starts}.size_bytes();
    Bytes values(static_cast<std::size_t>(total_parts) * 2);
    std::byte* starts = staging(starts_bytes + values.size());
    std::byte* packed = starts + starts_bytes;
    handle_.copy(starts, runs.starts.data(), starts_bytes, stream());
    launch(kernel("gather"), total_parts, packed, data, starts, runs.length, runs.step, parts,
           total_parts);
    handle_.copy(values.data(), packed, values.size(), stream());
    handle_.synchronize(stream());
    return values;
  }

 private:
  using Owned = std::shared_ptr<void>;

  Owned own(void* object, const char* destroy) const {
    return {object, [this, destroy](void* owned) { cuda_.attempt(destroy, owned); }};
  }

  template <class... Arguments>
  Owned create(const char* destroy, const char* function, Arguments... arguments) const {
    void* object = nullptr;
    cuda_(function, &object, arguments...);
    return own(object, destroy);
  }

  Owned capture(const std::function<void()>& round) const {
    void* graph = nullptr;
    cuda_("cuStreamBeginCapture_v2", stream(), capture_thread_local);
    try {
      round();
    } catch (...) {
      // The cases that follow need the stream back.
      cuda_.attempt("cuStreamEndCapture", stream(), &graph);
      if (graph != nullptr) cuda_.attempt("cuGraphDestroy", graph);
      throw;
    }
    cuda_("cuStreamEndCapture", stream(), &graph);
    return own(graph, "cuGraphDestroy");
  }

  void* kernel(const char* name) const {
    void* function = nullptr;
    cuda_("cuModuleGetFunction", &function, module_.get(), name);
    return function;
  }

  template <class... Arguments>
  void launch(void* function, std::int64_t threads, Arguments... arguments) const {
    std::array values{std::bit_cast<std::uint64_t>(arguments)...};
    std::array<void*, sizeof...(arguments)> addresses{};
    for (std::size_t i = 0; i < values.size(); ++i) addresses[i] = &values[i];
    const auto blocks = static_cast<unsigned>((threads + block_threads - 1) / block_threads);
    cuda_("cuLaunchKernel", function, blocks, 1U, 1U, block_threads, 1U, 1U, 0U, stream(),
          addresses.data(), static_cast<void**>(nullptr));
  }

  std::byte* staging(std::size_t bytes) {
    if (!staging_ || staging_->bytes() < bytes) staging_.emplace(handle_, 2 * bytes);
    return static_cast<std::byte*>(staging_->data());
  }

  Handle handle_;
  Driver cuda_;
  Owned stream_;
  Owned start_;
  Owned end_;
  Owned module_;
  std::optional<Buffer> staging_;
};

}  // namespace

std::unique_ptr<Rig> make_cuda_rig(const Handle& handle) {
  return std::make_unique<CudaRig>(handle);
}

}  // namespace sailfin::cli
