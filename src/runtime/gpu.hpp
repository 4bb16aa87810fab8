// All that engines know of a GPU, whoever made it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/bad_indices.hpp"
#include "runtime/tensor_map.hpp"

namespace sailfin::impl {

/// What kernel selection may depend on.
struct GpuInfo {
  std::string name;
  std::string architecture;  ///< The compiler's target, such as "sm_90a".
  int multiprocessors = 0;
  int lanes = 0;
  int threads_per_multiprocessor = 0;
  std::int64_t shared_bytes_per_block = 0;  ///< The most that one block may ask for.
  std::int64_t shared_bytes_per_multiprocessor = 0;

  [[nodiscard]] bool is_amd() const { return architecture.starts_with("gfx"); }
};

struct SourceFile {
  std::string_view name;  ///< As an #include spells it.
  std::string_view text;
};

/// One instantiation of a kernel template. A kernel takes a single struct, by value.
struct KernelRequest {
  std::span<const SourceFile> sources;  ///< Every file that it may include; lives for ever.
  std::string_view file;                ///< The one among them that defines it; likewise.
  std::string instantiation;            ///< Such as "sf::pool_rows<float, 4>".
};

/// Loaded kernels stay loaded, so that a captured CUDA graph outlives its plan.
struct GpuKernel {
  void* function = nullptr;
};

struct LaunchShape {
  std::uint32_t blocks = 0;
  std::uint32_t threads = 0;
  std::uint32_t shared_bytes = 0;
  /// The kernel waits for earlier ones itself, so a device may start it before they end.
  bool starts_early = false;
  std::uint32_t cluster = 1;  ///< So many neighbouring blocks run together. Only from sm_90 on.
};

/// Thread-safe. Every call makes the device's context current for its duration, and throws Error.
class Gpu {
 public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  [[nodiscard]] virtual const GpuInfo& info() const = 0;

  /// Finds each kernel in memory, then on disk, and compiles the rest in parallel. Each may then be
  /// launched with up to shared_bytes_per_block.
  virtual std::vector<GpuKernel> load(std::span<const KernelRequest> requests) = 0;

  /// Neither allocates nor locks.
  virtual void launch(GpuKernel kernel, LaunchShape shape, std::span<const std::byte> arguments,
                      void* stream) = 0;

  /// Writes tensor_map_bytes. Only for an architecture that has TMA.
  virtual void encode_tensor_map(const TensorMapSpec& spec, void* tensor, void* map) = 0;

  /// Calls `work(context)` with the device current, for a vendor's library.
  virtual void with_context(void (*work)(void*), void* context) = 0;

  virtual bool is_capturing(void* stream) = 0;
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* data) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes, void* stream) = 0;
  virtual void synchronize(void* stream) = 0;
  virtual void* create_stream() = 0;
  virtual void destroy_stream(void* stream) = 0;

  /// Lets kernels write these whole pages from now on, and returns their address for them.
  virtual void* map_host_memory(void* pages, std::size_t /*bytes*/) { return pages; }

  /// Whether the host program has ended its context. If so, every call that needs that fails.
  [[nodiscard]] virtual bool was_reset() const { return false; }

  [[nodiscard]] BadIndices& bad_indices() { return bad_indices_; }

 private:
  BadIndices bad_indices_{*this};
};

}  // namespace sailfin::impl
