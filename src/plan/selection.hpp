// Picks the kernel for one problem.
#pragma once

#include <limits>
#include <string>

#include "engines/engine.hpp"

namespace sailfin::impl {

struct PlanOptions {
  Engine engine = Engine::automatic;
  std::string kernel_prefix{};
  int64_t workspace_limit = std::numeric_limits<int64_t>::max();
  bool dry_run = false;
  bool allow_tf32 = false;
  bool allow_nondeterminism = false;
  bool autotune = false;
  bool unfused = false;

  [[nodiscard]] Allowances allowances() const {
    return {allow_tf32, allow_nondeterminism, workspace_limit, kernel_prefix};
  }
};

struct Selection {
  KernelInfo kernel;
  Candidate candidate;
  std::string explanation{};  ///< Set if explain_selection does not give the reason.
};

/// The best candidate that the options allow. If there is none, throws with every refusal.
Selection select_kernel(const Problem& problem, const PlanOptions& options);

/// Whether the family that the anchor would get by itself can also run the problem's chain.
bool takes_chain(const Problem& problem, const PlanOptions& options);

/// If not, the engine is shown whole operations only.
bool runs_chains(const Device& device, const PlanOptions& options);
Selection select_chain(const Chain& chain, const Device& device, const PlanOptions& options);

bool batches_casts(const Device& device, const PlanOptions& options);
Selection select_casts(std::span<const Cast> casts, const Device& device);

/// Every candidate that the options allow, the best first.
std::vector<Selection> list_kernels(const Problem& problem, const PlanOptions& options);

/// A line for each candidate or refusal.
std::string explain_selection(const Problem& problem, const PlanOptions& options);

}  // namespace sailfin::impl
