// What a region runs for one set of input shapes.
#pragma once

#include "builder.hpp"

namespace sailfin::onnx {

class Target;

/// The work on constants, which each region does once with its own. It is equal for most shapes.
struct Setup {
  std::string json;                 ///< Its graph.
  std::vector<std::size_t> inputs;  ///< Which of the region's each of that graph's is.

  bool operator==(const Setup&) const = default;
};

/// It knows nodes and inputs only by their numbers, so regions with one signature can share it.
struct Program {
  /// `arguments` has one for each of the outline's inputs.
  Program(const Outline& outline, std::span<const Argument> arguments, bool outputs_are_aligned,
          const Target& target);

  /// About how much memory it takes.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] void* address_of(Literal literal) const {
    return static_cast<char*>(literal_memory.value().data()) + literal.offset;
  }

  std::vector<Result> outputs;
  std::optional<Plan> plan;  ///< None if every output is empty, or a literal.
  std::size_t workspace_bytes = 0;
  std::vector<std::pair<std::int64_t, std::size_t>> inputs;  ///< A uid, and its input's number.
  std::vector<std::pair<std::int64_t, std::size_t>> seeds;   ///< A uid, and its node's number.
  std::vector<std::pair<std::int64_t, Literal>> literals;
  std::optional<Buffer> literal_memory;
  std::optional<Setup> setup;
  std::vector<std::int64_t> folded;  ///< The plan's uids for the setup's outputs.
};

}  // namespace sailfin::onnx
