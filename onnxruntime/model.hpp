// Reads ONNX Runtime's view of a model.
#pragma once

#include "ort.hpp"
#include "outline.hpp"

namespace sailfin::onnx {

/// Producers before their consumers.
std::vector<Ort::ConstNode> sorted_nodes(Ort::ConstGraph graph);

/// A node of another domain gets that in its type, and what its subgraphs read among its inputs.
std::vector<Node> read_nodes(std::span<const Ort::ConstNode> sorted);

/// `fused` is the node that stands for the graph. The constants that it lacks follow its inputs.
Outline read_outline(Ort::ConstGraph graph, Ort::ConstNode fused);
/// Of a kernel's one node. A port that is left out keeps its place.
Outline read_outline(Ort::ConstKernelInfo kernel);

}  // namespace sailfin::onnx
