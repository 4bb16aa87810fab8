// The two forms in which ONNX Runtime calls a region: a fused node, and the kernel of a single one.
#pragma once

#include "region.hpp"

namespace sailfin::onnx {

/// For a CPU handle. It works only within a call of either form.
sailfin_parallel_for their_threads();

struct FusedNode : OrtNodeComputeInfo {
  FusedNode(Outline outline, Target& target);

  Region region;
};

/// One for each operator. `target` must outlive them.
void add_kernels(Ort::KernelRegistry& registry, Target& target);

}  // namespace sailfin::onnx
