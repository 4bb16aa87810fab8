// A Gpu that runs the real kernel sources on the CPU. Its memory is the host's, and a launch has
// finished when it returns. grid.hpp says what it catches.
#pragma once

#include <mutex>
#include <string>

#include "emulation/machine.hpp"
#include "emulation/recording_gpu.hpp"
#include "runtime/gpu.hpp"
#include "runtime/kernel_map.hpp"

namespace sailfin::testing {

class EmulatedGpu final : public impl::Gpu {
 public:
  /// `lanes`, 32 or 64, replaces that of `info`.
  explicit EmulatedGpu(int lanes, impl::GpuInfo info = h100_info());

  [[nodiscard]] const impl::GpuInfo& info() const override { return info_; }

  /// Each call that compiles starts a compiler, so gather requests with a RecordingGpu first.
  std::vector<impl::GpuKernel> load(std::span<const impl::KernelRequest> requests) override;
  void launch(impl::GpuKernel kernel, impl::LaunchShape shape, std::span<const std::byte> arguments,
              void* stream) override;

  void encode_tensor_map(const impl::TensorMapSpec& spec, void* tensor, void* map) override;
  void with_context(void (*work)(void*), void* context) override { work(context); }
  bool is_capturing(void*) override { return false; }
  void* allocate(std::size_t bytes) override;
  void free(void* data) override;
  void copy(void* to, const void* from, std::size_t bytes, void* stream) override;
  void synchronize(void*) override {}
  void* create_stream() override { return nullptr; }
  void destroy_stream(void*) override {}

 private:
  struct Loaded {
    std::string name;
    sf::host::Kernel kernel;
  };

  impl::GpuInfo info_;
  std::mutex mutex_;
  impl::KernelMap<Loaded> loaded_;
};

}  // namespace sailfin::testing
