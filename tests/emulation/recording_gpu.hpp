// A Gpu that only notes which kernels it is asked for. It needs no compiler and no sanitizer.
#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "runtime/gpu.hpp"
#include "runtime/kernel_map.hpp"
#include "runtime/targets.hpp"

namespace sailfin::testing {

inline impl::GpuInfo h100_info() { return impl::describe_target("sm_90a"); }

class RecordingGpu : public impl::Gpu {
 public:
  explicit RecordingGpu(impl::GpuInfo info = h100_info()) : info_{std::move(info)} {}

  /// The distinct requests so far, in the order of their arrival.
  [[nodiscard]] const std::vector<impl::KernelRequest>& requests() const { return requests_; }

  [[nodiscard]] const impl::GpuInfo& info() const override { return info_; }

  std::vector<impl::GpuKernel> load(std::span<const impl::KernelRequest> requests) override {
    const std::scoped_lock lock{mutex_};
    for (const impl::KernelRequest& request : requests) {
      if (seen_.try_emplace(request).second) requests_.push_back(request);
    }
    return std::vector<impl::GpuKernel>(requests.size(), {this});
  }

  void launch(impl::GpuKernel, impl::LaunchShape, std::span<const std::byte>, void*) override {
    refuse();
  }
  void encode_tensor_map(const impl::TensorMapSpec&, void*, void*) override { refuse(); }
  void with_context(void (*)(void*), void*) override { refuse(); }
  bool is_capturing(void*) override { return false; }
  void* allocate(std::size_t) override { refuse(); }
  void free(void*) override { refuse(); }
  void copy(void*, const void*, std::size_t, void*) override { refuse(); }
  void synchronize(void*) override { refuse(); }
  void* create_stream() override { refuse(); }
  void destroy_stream(void*) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    impl::fail(Status::not_supported, "a RecordingGpu can plan but not run");
  }

  impl::GpuInfo info_;
  std::mutex mutex_;
  impl::KernelMap<bool> seen_;
  std::vector<impl::KernelRequest> requests_;
};

}  // namespace sailfin::testing
