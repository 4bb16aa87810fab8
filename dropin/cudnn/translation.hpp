// From the backend interface's operations to a graph of sailfin's.
#pragma once

#include "cudnn/node.hpp"
#include "cudnn/served_graph.hpp"

namespace sailfin::dropin::cudnn {

/// Rejects a tensor, a convolution or an operation whose attributes are missing or contradict.
void check_operand_or_operation(const Node& node);

/// One convolution, with pointwise operations around it. Throws why it cannot be served.
ServedGraph translate(const Node& graph);

}  // namespace sailfin::dropin::cudnn
