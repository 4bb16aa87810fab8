// A graph of several kernels whose result is known at any size.
#pragma once

#include <algorithm>
#include <vector>

#include "sailfin/sailfin.hpp"

namespace sailfin::testing {

struct SmallNetwork {
  SmallNetwork(std::int64_t height, std::int64_t width)
      : x{graph.input("x", TensorDesc::channels_last(DType::f32, {2, 8, height + 3, width + 3}))},
        w{graph.input("w", TensorDesc::channels_last(DType::f32, {8, 8, 3, 3}))},
        y{graph.output(add_layers())} {}

  /// With inputs of ones, each sum has 72 terms, which are then doubled.
  [[nodiscard]] bool is_computed_by(const Plan& plan) const {
    const std::vector<float> images(x.desc().elements(), 1);
    const std::vector<float> weights(w.desc().elements(), 1);
    std::vector<float> result(y.desc().elements());
    std::vector<std::byte> workspace(plan.workspace_bytes());
    plan.run({{x, images.data()}, {w, weights.data()}, {y, result.data()}},
             {workspace.data(), workspace.size()});
    return std::ranges::count(result, 144) == std::ssize(result);
  }

  Graph graph;
  Tensor x;
  Tensor w;
  Tensor y;

 private:
  Tensor add_layers() {
    const Tensor sums = activate(graph, conv_fprop(graph, x, w, {}), {Function::relu});
    const Tensor pooled = pool(graph, sums, {.window = {2, 2}, .stride = {1, 1}}).y;
    return add(graph, pooled, pooled);
  }
};

}  // namespace sailfin::testing
