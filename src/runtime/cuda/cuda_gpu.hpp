// A Gpu over the CUDA driver, in the device's primary context, which the CUDA runtime shares.
// A reset of the device takes its kernels, memory and streams, so it serves only until then.
#pragma once

#include <atomic>

#include "runtime/cuda/driver.hpp"
#include "runtime/jit_gpu.hpp"

namespace sailfin::impl::cuda {

class CudaGpu final : public JitGpu {
 public:
  /// The driver must be started. Throws architecture_mismatch for a device that is too old.
  CudaGpu(Ordinal device, Jit& jit);

  void launch(GpuKernel kernel, LaunchShape shape, std::span<const std::byte> arguments,
              void* stream) override;
  void encode_tensor_map(const TensorMapSpec& spec, void* tensor, void* map) override;
  void with_context(void (*work)(void*), void* context) override;
  bool is_capturing(void* stream) override;
  void* allocate(std::size_t bytes) override;
  void free(void* data) override;
  void copy(void* to, const void* from, std::size_t bytes, void* stream) override;
  void synchronize(void* stream) override;
  void* create_stream() override;
  void destroy_stream(void* stream) override;
  void* map_host_memory(void* pages, std::size_t bytes) override;
  [[nodiscard]] bool was_reset() const override;

 private:
  GpuKernel install(const CompiledKernel& binary) override;

  /// Retained at first use, because creating it takes a large part of a second. Throws after a
  /// reset.
  Context primary_context();

  const Driver& driver_ = driver();
  Ordinal device_;
  bool can_start_early_;
  bool miswrites_small_maps_;
  std::atomic<Context> context_{nullptr};
  /// A reset changes this, and not the context's address.
  std::atomic<unsigned long long> context_id_{0};
};

}  // namespace sailfin::impl::cuda
