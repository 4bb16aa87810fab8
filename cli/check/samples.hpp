// Small graphs that between them need every family of kernels.
#pragma once

#include <string>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin::cli {

struct Sample {
  std::string title;
  Graph graph;
  std::string gpu_kernel{};  ///< Forced on a GPU.
  bool needs_tensor_cores = false;
  bool tf32 = false;
  std::string cpu_kernel{};  ///< Forced on the CPU, which may lack its instructions.

  [[nodiscard]] PlanOptions options_for(const Handle& handle) const {
    if (handle.device().kind == DeviceKind::cpu) return {.kernel = cpu_kernel};
    return {.kernel = gpu_kernel, .allow_tf32 = tf32};
  }
};

/// Every device runs these.
std::vector<Sample> samples();
/// And any that only that kind runs.
std::vector<Sample> samples_for(DeviceKind kind);

}  // namespace sailfin::cli
