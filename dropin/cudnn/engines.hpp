// Who serves an operation graph, and sailfin's engines, configurations and plans for one.
#pragma once

#include "cudnn/node.hpp"

namespace sailfin::dropin::cudnn {

/// Sailfin's two engines are at indices that NVIDIA's do not reach. The first has the tensor-core
/// note, which is how programs allow TF32; the second is exact.
constexpr std::int64_t first_engine = 1000;
constexpr std::int64_t engine_count = first_engine + 2;

/// Finalizes it in sailfin, in NVIDIA's library, or in both.
void finalize(Node& node);

/// What a finalized descriptor of sailfin's says besides what was set. Some of it compiles.
std::optional<Node::Value> computed(const Node& node, Attribute attribute);

void execute(const Session& session, const Node& plan, const Node& bindings);

}  // namespace sailfin::dropin::cudnn
