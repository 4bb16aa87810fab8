// What is known of a region before any run.
#pragma once

#include "node.hpp"

namespace sailfin::onnx {

struct Outline {
  struct Input {
    DType type = DType::f32;
    bool is_constant = false;
    bool is_read_on_host = false;
  };

  std::vector<Node> nodes;
  // A blank name is a port of a single node's that is left out.
  std::vector<std::string> input_names;
  std::vector<Input> inputs;
  std::vector<std::string> output_names;

  /// Equal for outlines that differ only in their names.
  [[nodiscard]] std::string signature() const;
};

}  // namespace sailfin::onnx
