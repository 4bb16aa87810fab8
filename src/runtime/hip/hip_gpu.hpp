// A Gpu over the HIP runtime, which it shares with the host program.
#pragma once

#include "runtime/hip/runtime.hpp"
#include "runtime/jit_gpu.hpp"

namespace sailfin::impl::hip {

class HipGpu final : public JitGpu {
 public:
  HipGpu(int device, Jit& jit);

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

 private:
  GpuKernel install(const CompiledKernel& binary) override;

  /// With this device current.
  template <class... Parameters, class... Arguments>
  void call(const Runtime::Call<Parameters...>& function, Arguments... arguments) const;

  const Runtime& api_ = runtime();
  int device_;
};

}  // namespace sailfin::impl::hip
