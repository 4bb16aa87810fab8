// Takes the work on constant weights out of a graph that will run many times.
#pragma once

#include <optional>
#include <span>

#include "sailfin/graph.hpp"

namespace sailfin {

struct Folded {
  /// Reads only constants, and writes tensors that `step` reads under the same uids. It is the same
  /// for graphs that differ only in batch and image size.
  std::optional<Graph> setup;
  Graph step;  ///< Writes the original's outputs.
};

/// Folds batch norm into convolutions, puts weights in the layout that the device's kernels read,
/// and makes virtual tensors channels-last. `constants` are the inputs that never change.
inline Folded fold(const Graph& graph, std::span<const Tensor> constants, DeviceKind device) {
  Dims uids;
  for (const Tensor& constant : constants) uids.push_back(constant.uid());
  const auto folding = detail::Descriptor::create(SAILFIN_FOLDING);
  folding.set(SAILFIN_FOLDING_GRAPH, graph.descriptor());
  folding.set(SAILFIN_FOLDING_CONSTANT_UIDS, uids);
  folding.set(SAILFIN_FOLDING_DEVICE_KIND, device);
  folding.finalize();
  Folded folded{std::nullopt, Graph{folding.descriptors(SAILFIN_FOLDING_STEP).at(0)}};
  for (const auto& setup : folding.descriptors(SAILFIN_FOLDING_SETUP)) folded.setup.emplace(setup);
  return folded;
}

}  // namespace sailfin
