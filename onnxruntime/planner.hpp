// Plans an outline for each input shape. A model repeats its blocks, and regions that differ only
// in their names and weights share one planner, and so their programs.
#pragma once

#include "outline.hpp"
#include "program.hpp"
#include "target.hpp"

namespace sailfin::onnx {

/// Thread-safe. It keeps no program alive.
class Planner {
 public:
  /// `arguments` has one for each input; only those of the constants are read.
  Planner(std::shared_ptr<const Outline> outline, std::vector<Argument> arguments, Target& target)
      : outline_{std::move(outline)}, target_{target}, arguments_{std::move(arguments)} {}

  /// Errors name this outline's nodes.
  [[nodiscard]] const Outline& outline() const { return *outline_; }

  /// Looks in the cache first, and adds to it.
  std::shared_ptr<const Program> program_for(const Key& key, ProgramCache& cache);

 private:
  Program make_program(const Key& key);
  std::shared_ptr<const Setup> setup_for(const Graph& graph, const Sources& sources);

  const std::shared_ptr<const Outline> outline_;
  Target& target_;

  std::mutex mutex_;
  std::vector<Argument> arguments_;
  std::map<std::string, std::weak_ptr<const Setup>> setups_;  ///< By their graphs' text.
};

/// One session's. Thread-safe.
class Planners {
 public:
  explicit Planners(Target& shared) : target{shared} {}

  /// Takes what a Planner's constructor does. The planner lives as long as this does.
  Planner& find(const std::shared_ptr<const Outline>& outline,
                const std::vector<Argument>& arguments);

  Target& target;
  ProgramCache programs;

 private:
  std::mutex mutex_;
  std::map<std::string, Planner> planners_;
};

}  // namespace sailfin::onnx
