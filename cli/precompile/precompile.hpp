// `sailfin precompile`: fills the kernel cache for GPUs that need not be here.
#pragma once

#include <string>
#include <vector>

#include "precompile/subjects.hpp"

namespace sailfin::cli {

struct PrecompileOptions {
  std::vector<std::string> architectures;
  std::vector<std::string> files;
  BenchOptions suite;
  bool tf32 = false;
};

/// Plans each subject at thousands of sizes, on models that `open` gives for a count of
/// multiprocessors. Progress goes to standard error.
void plan_at_all_sizes(const std::vector<Subject>& subjects, const std::function<Handle(int)>& open,
                       bool tf32);

/// Throws if an option or a file is bad, or a kernel cannot be compiled or stored.
void run_precompile(const PrecompileOptions& options);

}  // namespace sailfin::cli
