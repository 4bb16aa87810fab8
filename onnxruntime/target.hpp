// The device and the programs that a session's regions share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu.hpp"
#include "program.hpp"
#include "sailfin/plan_cache.hpp"

namespace sailfin::onnx {

/// Thread-safe.
class Target {
 public:
  /// All of the work goes to one stream, so memory may be reused as soon as its work is launched.
  /// `gpu` is null for the CPU.
  Target(Handle device, Gpu* gpu, PlanOptions plan_options, bool cuda_graphs);

  /// For what lasts.
  [[nodiscard]] Memory allocate(std::size_t bytes) const;
  /// `from` may be on the host.
  [[nodiscard]] Memory copy_of(const void* from, std::size_t bytes) const;
  /// Of host memory. Equal constants get one copy, such as those that two branches read.
  [[nodiscard]] Memory shared_copy_of(std::string_view bytes);
  /// Allocators keep what is freed, but a model's weights are freed for good. Once those that are
  /// counted here are worth it, `reclaim` gives their memory to the system.
  void count_freed(std::size_t bytes) { freed_bytes_ += bytes; }
  void reclaim();

  /// Does the work as if in the stream that ONNX Runtime gave for it.
  void in_order(Stream given, const auto& work) const {
    return gpu_ != nullptr ? gpu_->in_order(given, work) : work();
  }

  /// In a workspace that no other call is using.
  void run(const Plan& plan, std::span<const Binding> bindings, const Needs& needs);
  void wait() const { handle.synchronize(stream); }
  [[nodiscard]] bool replays() const { return cuda_ != nullptr; }

  /// Either side may be on the host.
  void copy_now(void* to, const void* from, std::size_t bytes) const;

  /// A model repeats its blocks. Those with one signature get one number, and so share programs.
  std::size_t kind_of(std::string signature);

  const Handle handle;
  void* const stream;
  const PlanOptions options;
  const PlanCache<std::shared_ptr<const Program>> programs{std::size_t{64} << 20U};

 private:
  struct Scratch {
    Memory memory;
    std::size_t bytes = 0;
  };

  Scratch take(std::size_t bytes);

  Gpu* gpu_;
  std::shared_ptr<Cuda> cuda_;  ///< Null without CUDA graphs.
  Replays replays_;
  std::atomic<std::size_t> freed_bytes_{0};
  std::mutex mutex_;
  std::vector<Scratch> idle_;
  std::map<std::string, std::size_t> kinds_;
  std::map<std::string, std::weak_ptr<void>> copies_;  ///< By the hashes of their bytes.
};

}  // namespace sailfin::onnx
