// Seeded graphs of many operations, and the check of any engine on them.
#pragma once

#include <functional>
#include <vector>

#include "support/registry.hpp"

namespace sailfin::testing {

/// A graph as a recipe, so that each of its operations can also be built alone.
class GraphCase {
 public:
  using Tensors = std::vector<Tensor>;
  using Operation = std::function<Tensors(Graph&, const Tensors&)>;
  /// Tensors are numbered as they are made.
  using Ids = std::vector<std::size_t>;

  /// With values between `least` and `most`.
  std::size_t input(const TensorDesc& desc, double least = -2, double most = 2);
  /// With these values, in row-major order.
  std::size_t given(const TensorDesc& desc, std::vector<double> values);
  /// Returns the first of its results.
  std::size_t apply(const Ids& inputs, const Operation& operation);
  /// Puts a value in one place of the first input, and its negative in another.
  GraphCase& plant(double value);
  /// Results that nothing reads are outputs anyway.
  void keep(std::size_t result) { kept_.push_back(result); }

  [[nodiscard]] TensorDesc desc(std::size_t id) const { return tensors_[id].desc(); }
  [[nodiscard]] Graph graph(bool all_outputs = false) const;
  [[nodiscard]] std::vector<std::string> kernels(const Handle& handle,
                                                 PlanOptions options = {}) const;

  /// Asks the handle for every kernel that check() will.
  void plan(const Handle& handle, const PlanOptions& options = {}) const;

  /// Unfused, each operation must match the reference on the same inputs. Fused, the outputs must
  /// match those.
  void check(const Handle& handle, const PlanOptions& options = {}) const;

  /// For each tensor; empty where it is virtual.
  using Values = std::vector<std::vector<double>>;
  [[nodiscard]] Values run(const Handle& handle, const PlanOptions& options = {},
                           bool all_outputs = false) const;

 private:
  struct Step {
    Ids inputs;
    Ids outputs;
    Operation operation;
  };

  [[nodiscard]] bool is_output(std::size_t id) const;
  void check_step(const Step& step, const Values& values) const;

  Graph graph_;
  Tensors tensors_;
  Values inputs_;  ///< For each tensor; empty for a result.
  std::vector<Step> steps_;
  Ids kept_;
};

using Graphs = std::vector<GraphCase>;

Cases cases_of(const Graphs& graphs, const Run& run, const PlanOptions& options = {});

/// `make` gives the graphs.
Source each_of(const auto& make, const PlanOptions& options = {}) {
  return [=](Random&, const Run& run, const Handle&) { return cases_of(make(), run, options); };
}

}  // namespace sailfin::testing
