// Plans an outline for each input shape. A model repeats its blocks, and regions that differ only
// in their names and weights share one planner, and so their programs.
#pragma once

#include "builder.hpp"
#include "outline.hpp"
#include "target.hpp"

namespace sailfin::onnx {

/// An address that is a multiple of this is an aligned one.
inline constexpr std::size_t alignment = 16;

/// All that a planner's programs depend on.
struct Key {
  explicit Key(std::vector<Argument> varying_inputs);

  bool operator==(const Key&) const = default;

  std::size_t hash = 0;  ///< First, so that most comparisons read no further.
  bool outputs_are_aligned = true;
  std::vector<Argument> varying;
};

/// Tensors in memory of their own.
struct Store {
  std::vector<Buffer> buffers;
  std::vector<Binding> bindings;
};

/// Pairs of a uid and the number of a region's input.
using InputUids = std::vector<std::pair<std::int64_t, std::size_t>>;

/// The work on constants, which each region does once with its own.
struct Setup {
  Graph graph;
  InputUids inputs;
};

struct Program {
  Key key;
  std::vector<Result> outputs;
  std::optional<Plan> plan{};  ///< None if every output is empty.
  std::size_t workspace_bytes = 0;
  InputUids inputs{};
  std::vector<std::pair<std::int64_t, std::size_t>> seeds{};  ///< A uid, and its node's number.
  Store numbers{};
  std::shared_ptr<const Setup> setup{};  ///< Programs whose setups are equal have the same one.
  std::vector<std::int64_t> folded{};    ///< The plan's uids for the setup's outputs.
};

/// Thread-safe. It keeps no program alive: the regions do.
class Planner {
 public:
  /// `arguments` has one for each input; only those of the constants are read.
  Planner(std::shared_ptr<const Outline> outline, std::vector<Argument> arguments, Target& target)
      : outline_{std::move(outline)}, target_{target}, arguments_{std::move(arguments)} {}

  /// Errors name this outline's nodes.
  [[nodiscard]] const Outline& outline() const { return *outline_; }

  std::shared_ptr<const Program> program_for(const Key& key);

 private:
  Program make_program(const Key& key);
  std::shared_ptr<const Setup> setup_for(const Graph& graph, const Sources& sources);

  const std::shared_ptr<const Outline> outline_;
  Target& target_;

  std::mutex mutex_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<std::size_t, std::weak_ptr<const Program>>> programs_;  ///< With hashes.
  std::map<std::string, std::weak_ptr<const Setup>> setups_;  ///< By their graphs' text.
};

/// One session's. Thread-safe.
class Planners {
 public:
  explicit Planners(Target& target) : target_{target} {}

  [[nodiscard]] Target& target() const { return target_; }

  /// Takes what a Planner's constructor does.
  std::shared_ptr<Planner> find(const std::shared_ptr<const Outline>& outline,
                                const std::vector<Argument>& arguments);

 private:
  Target& target_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Planner>> planners_;
};

}  // namespace sailfin::onnx
