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

  [[nodiscard]] PlanOptions options_for(const Handle& handle) const {
    if (handle.device().kind == DeviceKind::cpu) return {};
    return {.kernel = gpu_kernel, .allow_tf32 = tf32};
  }
};

std::vector<Sample> samples();

}  // namespace sailfin::cli
