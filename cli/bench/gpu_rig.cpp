#include "bench/gpu_rig.hpp"

#include <optional>

#include "bench/kernels/arguments.hpp"
#include "runtime/counters.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/hip/hip.hpp"
#include "runtime/targets.hpp"

namespace sailfin::cli {
namespace {

namespace cuda = impl::cuda;
using rig::Index;

constexpr std::size_t rounds = 7;

impl::KernelRequest kernel(const std::string& name) {
  return {rig_sources(), "rig.cu", "rig::" + name};
}

/// Times replays of a CUDA graph between events, so that no time of the host's counts.
class CudaClock {
 public:
  [[nodiscard]] Stream stream() const { return stream_.get(); }

  double time(const std::function<void()>& round) const {
    round();  // Whatever a library sets up on first use must not fall inside the capture.
    call(driver_.synchronize, stream());
    const Owned graph = capture(round);
    const Owned executable = create(api_.destroy_executable, api_.instantiate, graph.get(), 0ULL);
    const auto replay = [&] { call(api_.launch_graph, executable.get(), stream()); };
    replay();
    std::vector<double> times;
    while (times.size() < rounds) {
      replay();  // Keeps the GPU busy while the timed replays are queued.
      call(api_.record_event, start_.get(), stream());
      replay();
      replay();
      call(api_.record_event, end_.get(), stream());
      call(api_.await_event, end_.get());
      float milliseconds = 0;
      call(api_.elapsed_time, &milliseconds, start_.get(), end_.get());
      times.push_back(milliseconds * 1000.0 / 2);
    }
    return median(times);
  }

  /// As a framework does, so that no launch pays for a push and a pop.
  static void make_current(int index) {
    cuda::Ordinal device = 0;
    cuda::Context context = nullptr;
    call(cuda::driver().device, &device, index);
    call(cuda::driver().retain_primary_context, &context, device);
    call(cuda::driver().push_context, context);
  }

 private:
  using Owned = std::shared_ptr<void>;

  static void call(const auto& function, auto... arguments) {
    cuda::driver().must(Status::execution_failed, function, arguments...);
  }

  static Owned create(const auto& destroy, const auto& function, auto... arguments) {
    void* object = nullptr;
    call(function, &object, arguments...);
    return {object, destroy};
  }

  Owned capture(const std::function<void()>& round) const {
    void* graph = nullptr;
    call(api_.begin_capture, stream(), cuda::CaptureMode::this_thread);
    try {
      round();
    } catch (...) {
      // The cases that follow need the stream back.
      api_.end_capture(stream(), &graph);
      if (graph != nullptr) api_.destroy_graph(graph);
      throw;
    }
    call(api_.end_capture, stream(), &graph);
    return {graph, api_.destroy_graph};
  }

  const cuda::Driver& driver_ = cuda::driver();
  cuda::Timing api_{driver_.library};
  Owned stream_ = create(driver_.destroy_stream, driver_.create_stream, cuda::stream_non_blocking);
  Owned start_ = create(api_.destroy_event, api_.create_event, 0U);
  Owned end_ = create(api_.destroy_event, api_.create_event, 0U);
};

class GpuRig : public Rig {
 public:
  GpuRig(Handle handle, std::shared_ptr<impl::Gpu> gpu)
      : handle_{std::move(handle)}, gpu_{std::move(gpu)} {
    if (gpu_->info().is_amd()) return;
    CudaClock::make_current(handle_.device().index);
    clock_.emplace();
  }

  [[nodiscard]] Stream stream() const override { return clock_ ? clock_->stream() : nullptr; }

  /// On AMD's GPUs the clock is the host's, so launches count.
  double time(const std::function<void()>& round) override {
    if (clock_) return clock_->time(round);
    const auto finished_round = [&] {
      round();
      handle_.synchronize();
    };
    finished_round();
    std::vector<double> times(rounds);
    for (double& each : times) each = host_microseconds(finished_round);
    return median(times);
  }

  double time_copies(std::span<const Copy> copies, std::size_t bytes) override {
    const Index vectors = bytes / 16;
    return time([&] {
      for (const Copy& copy : copies)
        launch("copy", (vectors + 1) / 2, {copy.to, copy.from, vectors});
    });
  }

  double product_rate(DType type, bool allows_tf32) override {
    const impl::GpuRates& rates = impl::rates_of(gpu_->info());
    const double ordinary = type == DType::f64 ? rates.f64_products : rates.f32_products;
    return std::max(ordinary, rates.peak.of(type, allows_tf32)) * rates.megahertz *
           gpu_->info().multiprocessors;
  }

  void poison(void* data, std::size_t bytes) override { loop("poison", {data, nullptr, bytes}); }

  std::int64_t count_poison(const void* data, const TensorDesc& packed) override {
    std::int64_t count = 0;
    std::byte* total = staging(sizeof count);
    handle_.copy(total, &count, sizeof count, stream());
    loop("count_poison", {total, data, Index(packed.elements()), parts_of(packed.type)});
    handle_.copy(&count, total, sizeof count, stream());
    handle_.synchronize(stream());
    return count;
  }

  Bytes gather(const void* data, DType type, const Runs& runs) override {
    Bytes values(static_cast<std::size_t>(runs.elements() * size_of(type)));
    const std::size_t starts_bytes = std::span{runs.starts}.size_bytes();
    std::byte* starts = staging(starts_bytes + values.size());
    std::byte* packed = starts + starts_bytes;
    handle_.copy(starts, runs.starts.data(), starts_bytes, stream());
    loop("gather", {packed, data, values.size() / 2, parts_of(type),
                    reinterpret_cast<const Index*>(starts), Index(runs.length), Index(runs.step)});
    handle_.copy(values.data(), packed, values.size(), stream());
    handle_.synchronize(stream());
    return values;
  }

 private:
  static Index parts_of(DType type) { return static_cast<Index>(size_of(type)) / 2; }

  void launch(const char* name, Index threads, const rig::Arguments& arguments) const {
    const auto blocks = static_cast<std::uint32_t>((threads - 1) / rig::block_threads + 1);
    gpu_->launch(gpu_->load(std::array{kernel(name)}).front(),
                 {.blocks = blocks,
                  .threads = rig::block_threads,
                  .starts_early = std::string_view{name} == "copy"},
                 std::as_bytes(std::span{&arguments, 1}), stream());
  }

  /// For a kernel whose threads take turns at the count.
  void loop(const char* name, const rig::Arguments& arguments) const {
    launch(name, std::clamp<Index>(arguments.count, 1, 1 << 20), arguments);
  }

  std::byte* staging(std::size_t bytes) {
    if (!staging_ || staging_->bytes() < bytes) staging_.emplace(handle_, 2 * bytes);
    return static_cast<std::byte*>(staging_->data());
  }

  Handle handle_;
  std::shared_ptr<impl::Gpu> gpu_;
  std::optional<CudaClock> clock_;
  std::optional<Buffer> staging_;
};

}  // namespace

std::unique_ptr<Rig> make_gpu_rig(const Handle& handle, std::shared_ptr<impl::Gpu> gpu) {
  return std::make_unique<GpuRig>(handle, std::move(gpu));
}

std::unique_ptr<Rig> make_rig(const Handle& handle) {
  const auto [kind, index] = handle.device();
  if (kind == DeviceKind::cpu) return make_cpu_rig(handle);
  return make_gpu_rig(handle, kind == DeviceKind::cuda ? impl::open_cuda_device(index)
                                                       : impl::open_hip_device(index));
}

std::int64_t precompile_rig(const std::string& architecture) {
  const std::int64_t before = impl::counters::compiles;
  impl::open_target(impl::describe_target(architecture))
      ->load(
          std::array{kernel("copy"), kernel("poison"), kernel("count_poison"), kernel("gather")});
  return impl::counters::compiles - before;
}

}  // namespace sailfin::cli
