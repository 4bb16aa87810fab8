// The device and the programs that a session's regions share.
#pragma once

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
  Target(Handle device, Gpu* gpu, PlanOptions plan_options)
      : handle{std::move(device)},
        stream{gpu != nullptr ? gpu->stream() : nullptr},
        options{std::move(plan_options)},
        gpu_{gpu} {}

  [[nodiscard]] Buffer allocate(std::size_t bytes) const {
    return gpu_ != nullptr ? gpu_->allocate(bytes) : Buffer{handle, bytes};
  }

  /// Does the work as if in the stream that ONNX Runtime gave for it.
  void in_order(Stream given, const auto& work) const {
    return gpu_ != nullptr ? gpu_->in_order(given, work) : work();
  }

  /// In a workspace that no other call is using. With `has_indices`, a bad one fails this very
  /// call.
  void run(const Plan& plan, std::span<const Binding> bindings, std::size_t workspace_bytes,
           bool has_indices) {
    const auto launch = [&](Workspace workspace) {
      if (gpu_ != nullptr && has_indices) return gpu_->run_checked(plan, bindings, workspace);
      plan.run(bindings, workspace, stream);
    };
    if (workspace_bytes == 0) return launch({});
    std::optional<Buffer> workspace = take();
    if (workspace && workspace->bytes() < workspace_bytes) workspace.reset();
    if (!workspace) workspace = allocate(workspace_bytes + workspace_bytes / 8);
    launch(*workspace);
    const std::lock_guard lock{mutex_};
    idle_.push_back(std::move(*workspace));
  }

  /// Either side may be on the host.
  void copy_now(void* to, const void* from, std::size_t bytes) const {
    handle.copy(to, from, bytes, stream);
    handle.synchronize(stream);
  }

  /// A model repeats its blocks. Those with one signature get one number, and so share programs.
  std::size_t kind_of(std::string signature) {
    const std::lock_guard lock{mutex_};
    return kinds_.try_emplace(std::move(signature), kinds_.size()).first->second;
  }

  const Handle handle;
  void* const stream;
  const PlanOptions options;
  const PlanCache<std::shared_ptr<const Program>> programs{std::size_t{64} << 20U};

 private:
  std::optional<Buffer> take() {
    const std::lock_guard lock{mutex_};
    if (idle_.empty()) return std::nullopt;
    Buffer latest = std::move(idle_.back());
    idle_.pop_back();
    return latest;
  }

  Gpu* gpu_;
  std::mutex mutex_;
  std::vector<Buffer> idle_;
  std::map<std::string, std::size_t> kinds_;
};

}  // namespace sailfin::onnx
