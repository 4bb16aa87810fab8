// What a layer costs on the host: planning, compiling and launching.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/job.hpp"

namespace sailfin::cli {

inline constexpr std::size_t overhead_shapes = 1000;

struct OverheadResult {
  const Case* of = nullptr;
  Pass pass = Pass::forward;
  std::string failure{};
  /// For each stage, the kernels chosen over random batch and image sizes. Each is one compile.
  std::vector<std::vector<std::string>> kernels{};
  double plan_microseconds = 0;                 ///< For a new shape, with its kernels loaded.
  std::optional<double> launch_microseconds{};  ///< For each stage; GPU only.
};

std::vector<OverheadResult> measure_overhead(const Job& job);

}  // namespace sailfin::cli
