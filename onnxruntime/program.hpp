// What a region runs for one set of input shapes.
#pragma once

#include "replays.hpp"
#include "setup.hpp"

namespace sailfin::onnx {

class Target;

/// What a plan's runs need.
struct Needs {
  std::size_t workspace_bytes = 0;
  bool has_indices = false;  ///< A bad one must fail the very call that meets it.
  std::optional<Replayable> replayable{};
};

/// It knows nodes and inputs only by their numbers, so regions with one signature can share it.
struct Program {
  /// `arguments` has one for each of the outline's inputs.
  Program(const Outline& outline, std::span<const Argument> arguments, bool outputs_are_aligned,
          const Target& target);

  /// About how much memory it takes.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] void* address_of(Literal literal) const {
    return static_cast<char*>(literal_memory.get()) + literal.offset;
  }

  std::vector<Result> outputs;
  std::optional<Plan> plan;  ///< None if every output is empty, or a literal.
  Needs needs;
  std::vector<std::pair<std::int64_t, std::size_t>> inputs;  ///< A uid, and its input's number.
  std::vector<std::pair<std::int64_t, std::size_t>> seeds;   ///< A uid, and its node's number.
  std::vector<std::pair<std::int64_t, Literal>> literals;
  Memory literal_memory;
  std::size_t literal_bytes = 0;
  std::optional<Setup> setup;
};

}  // namespace sailfin::onnx
