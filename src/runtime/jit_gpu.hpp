// The part of a Gpu that every vendor shares: getting kernels from the JIT and remembering them.
#pragma once

#include <mutex>
#include <optional>
#include <shared_mutex>
#include <utility>

#include "runtime/gpu.hpp"
#include "runtime/jit.hpp"
#include "runtime/kernel_map.hpp"

namespace sailfin::impl {

class JitGpu : public Gpu {
 public:
  JitGpu(GpuInfo info, Jit& jit) : info_{std::move(info)}, jit_{jit} {}

  [[nodiscard]] const GpuInfo& info() const final { return info_; }
  std::vector<GpuKernel> load(std::span<const KernelRequest> requests) final;

  /// Whether loading it would need no compile.
  bool has(const KernelRequest& request) {
    return find(request) || jit_.cached_binary(request, info_.architecture);
  }
  /// A target is not.
  [[nodiscard]] virtual bool is_present() const { return true; }
  [[nodiscard]] Jit& jit() const { return jit_; }

 private:
  /// Hands a binary to the driver. Throws architecture_mismatch if the driver refuses it.
  virtual GpuKernel install(const CompiledKernel& binary) = 0;

  std::optional<GpuKernel> find(const KernelRequest& request);
  GpuKernel install_once(const KernelRequest& request, const CompiledKernel& binary);

  GpuInfo info_;
  Jit& jit_;
  std::mutex install_mutex_;  ///< Apart from the table's, so that look-ups never wait for a driver.
  std::shared_mutex loaded_mutex_;
  KernelMap<GpuKernel> loaded_;
};

}  // namespace sailfin::impl
