#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/graph.hpp"
#include "plan/bindings.hpp"
#include "plan/selection.hpp"

namespace sailfin::impl {

/// A graph with its kernels chosen and loaded, and its workspace laid out. Immutable.
class Plan {
 public:
  Plan(std::shared_ptr<const Graph> graph, Device device, PlanOptions options);
  // Executables refer to device_.
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  void run(std::span<const sailfin_binding> bindings, void* workspace, std::size_t workspace_bytes,
           void* stream) const;

  [[nodiscard]] int64_t workspace_bytes() const { return workspace_bytes_; }
  [[nodiscard]] const Device& device() const { return device_; }
  /// An estimate, with the graph and without the device, which plans share.
  [[nodiscard]] std::size_t host_bytes() const;
  [[nodiscard]] const std::shared_ptr<const Graph>& graph() const { return graph_; }
  [[nodiscard]] std::span<const KernelInfo> kernels() const { return kernels_; }
  /// What a dry run would have loaded.
  [[nodiscard]] std::span<const KernelRequest> unloaded_kernels() const { return unloaded_; }
  [[nodiscard]] std::string explain() const;

 private:
  struct Step {
    const Stage* stage;
    std::span<const Use> uses;
    int64_t scratch_offset;
    Executable executable;
    std::string explanation;  ///< As in Selection.
  };

  [[nodiscard]] std::vector<Stage> cut() const;
  [[nodiscard]] Problem problem_of(const Stage& stage) const;
  [[nodiscard]] Selection select(const Stage& stage) const;
  void build_steps(std::span<Candidate> candidates);
  void check_step(const Step& step, std::span<void* const> addresses, void* stream) const;

  std::shared_ptr<const Graph> graph_;
  Device device_;
  PlanOptions options_;  ///< Its workspace limit is what the virtual tensors leave.
  Lowered lowered_;
  std::vector<Stage> stages_;
  std::vector<std::vector<Use>> uses_;  ///< For each stage.
  Bindings bindings_;
  std::vector<Step> steps_;
  std::vector<KernelInfo> kernels_;
  std::vector<KernelRequest> unloaded_;
  int64_t workspace_bytes_ = 0;
  std::size_t executable_bytes_ = 0;
};

}  // namespace sailfin::impl
