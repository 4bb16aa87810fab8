// What there is to compile for: the layers of suites, and graphs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/bench.hpp"
#include "precompile/resizable_graph.hpp"
#include "sailfin/plan.hpp"

namespace sailfin::cli {

struct Subject {
  std::string title;
  /// At its own size if given none. Returns its kernels' names, or throws Error if it is not valid
  /// at that size. Thread-safe.
  std::function<std::string(const Handle&, const PlanOptions&, Sizes*)> plan;
};

/// `file` may be a built-in suite's name, and is all of those if empty. Of `selection`, only what
/// picks a suite's layers counts.
std::vector<Subject> load_subjects(const std::string& file, const Handle& target,
                                   BenchOptions selection);

}  // namespace sailfin::cli
