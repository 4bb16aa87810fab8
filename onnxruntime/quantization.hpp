#pragma once

#include <span>

#include "node.hpp"

namespace sailfin::onnx {

/// Marks the nodes that stand for integer operations. ONNX Runtime makes those of them after the
/// providers have chosen, and only where it still has the whole group.
std::vector<bool> find_quantized(std::span<const Node> nodes);

/// Whether they are a quantized network that sailfin, on this CPU, runs faster as one region.
bool is_faster_quantized(std::span<const Node> nodes);

}  // namespace sailfin::onnx
