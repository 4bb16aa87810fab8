// The constants of a model, while ONNX Runtime still has them on the host.
#pragma once

#include <map>
#include <span>

#include "ort.hpp"

namespace sailfin::onnx {

/// What the nodes read, in the order that they first do. Each is valid as long as its graph.
std::vector<Ort::ConstValueInfo> constants_read_by(std::span<const Ort::ConstNode> nodes);

/// ONNX Runtime cannot give a subgraph one that an outer graph keeps in an external file.
bool is_readable(Ort::ConstValueInfo constant);

/// Tells which initializers a session's options replace with tensors of the program's. ONNX Runtime
/// shows a provider only the model's own.
class Replacements {
 public:
  explicit Replacements(Ort::ConstSessionOptions options) : options_{options.Clone()} {}

  bool has(Ort::ConstValueInfo constant);

 private:
  Ort::SessionOptions options_;
  std::map<std::string, bool> known_;
};

}  // namespace sailfin::onnx
