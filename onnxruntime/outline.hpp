// What is known of a region before any run.
#pragma once

#include "node.hpp"

namespace sailfin::onnx {

struct Outline {
  struct Input {
    std::string name;
    DType type = DType::f32;
    bool is_constant = true;
    /// Work on it may differ with the shapes. In a setup, that would lay all weights out again.
    bool follows_shapes = false;
    bool is_read_on_host = false;
    bool is_read_whole = false;  ///< Otherwise a node expects few values, and refuses more.
  };

  /// A blank name is a port of a single node's that is left out.
  Outline(std::vector<Node> sorted, const std::vector<std::string>& input_names,
          std::vector<std::string> results);

  /// Equal for outlines that differ only in their names.
  [[nodiscard]] std::string signature() const;

  std::vector<Node> nodes;
  std::vector<Input> inputs;
  std::map<std::string, std::size_t> input_numbers;
  std::vector<std::string> output_names;
};

}  // namespace sailfin::onnx
