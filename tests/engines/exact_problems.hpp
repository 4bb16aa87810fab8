// Convolutions whose sums are exact in any order.
#pragma once

#include <list>

#include "sailfin/quantization.hpp"
#include "support/simd_targets.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {

using Values = std::vector<double>;

/// A graph, and what its inputs hold.
struct Problem {
  Tensor input(const TensorDesc& desc, Values values) {
    inputs.emplace_back(graph.input("input", desc), std::move(values));
    return inputs.back().first;
  }

  /// Half of them are the type's least or greatest, whose pairs of products overflow 16 bits.
  /// Or else all but one in `small` are near the least, as after a ReLU.
  Tensor bytes(Random& random, const TensorDesc& desc, std::int64_t small = 1) {
    const int least = desc.type == DType::u8 ? 0 : -128;
    Values values(static_cast<std::size_t>(desc.elements()));
    for (double& value : values)
      value = least + static_cast<double>(
                          between(random, 1, small) > 1
                              ? between(random, 0, 64)
                              : std::clamp<std::int64_t>(between(random, -128, 383), 0, 255));
    return input(desc, std::move(values));
  }

  /// The first output.
  [[nodiscard]] Values run(const Handle& handle, const PlanOptions& options) const {
    const Plan plan = graph.build(handle, options);
    std::list<TestTensor> tensors;
    std::vector<Binding> bindings;
    for (const auto& [tensor, values] : inputs)
      bindings.emplace_back(tensor, tensors.emplace_back(handle, tensor.desc(), values).data());
    const Tensor y = graph.outputs().at(0);
    const TestTensor result{handle, y.desc()};
    bindings.emplace_back(y, result.data());
    const TestTensor workspace{handle,
                               {DType::u8, {static_cast<std::int64_t>(plan.workspace_bytes())}}};
    plan.run(bindings, {workspace.data(), plan.workspace_bytes()});
    std::ignore = workspace.values();  // It checks the guard bands.
    return result.values();
  }

  void expect_exact(const std::string& kernel) const {
    SCOPED_TRACE(graph.json());
    const Values expected = run(Handle{}, {.engine = Engine::reference});
    for_each_simd_target([&] {
      for (const int threads : {1, 5})
        expect_identical(run(with_threads(threads), {.kernel = kernel}), expected);
    });
  }

  Graph graph;
  std::vector<std::pair<Tensor, Values>> inputs;
};

struct Layer {
  Dims x;
  Dims w;
  Convolution conv{};
  bool is_channels_last = true;
};

inline Layer random_layer(Random& random, std::int64_t groups, std::int64_t channels,
                          std::int64_t filters) {
  Layer layer{
      {between(random, 1, 2), groups * channels},
      {groups * filters, channels},
      {.groups = groups, .mode = pick<ConvMode>(random, {{}, {}, ConvMode::true_convolution})},
      between(random, 0, 2) > 0};
  const std::int64_t axes = between(random, 1, 3);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const std::int64_t window = between(random, 1, 6 - axes);
    const auto dilation = pick<std::int64_t>(random, {1, 1, 1, 2, 7});
    layer.w.push_back(window);
    layer.conv.dilation.push_back(dilation);
    layer.conv.stride.push_back(pick<std::int64_t>(random, {1, 1, 2, 5}));
    layer.conv.pad.push_back(between(random, 0, (window - 1) * dilation));
    layer.conv.pad_after.push_back(between(random, 0, 2));
    layer.x.push_back(
        (window - 1) * dilation - layer.conv.pad.back() +
        between(random, 1, std::array{150, 12, 3}.at(static_cast<std::size_t>(axes - 1))));
  }
  return layer;
}

/// Each of its products is 255 * -128.
inline Problem largest_sums(const Dims& x, const Dims& w) {
  Problem problem;
  const auto filled = [&](const TensorDesc& desc, double value) {
    return problem.input(desc, Values(static_cast<std::size_t>(desc.elements()), value));
  };
  const Tensor image = filled(TensorDesc::channels_last(DType::u8, x), 255);
  problem.graph.output(
      conv_int8(problem.graph, image, 0, filled({DType::i8, w}, -128), {.groups = x[1] / w[1]}));
  return problem;
}

}  // namespace sailfin::testing
