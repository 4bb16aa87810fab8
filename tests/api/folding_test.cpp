// Splitting a graph into its work on constants and the rest.
#include <gmock/gmock.h>

#include <cmath>
#include <list>
#include <map>

#include "engines/elements.hpp"
#include "runtime/fails_with.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;

/// Convolution, batch norm and ReLU, then a second convolution.
struct Network {
  explicit Network(std::int64_t size)
      : x{graph.input("x", TensorDesc::channels_first(DType::f32, {2, 4, size, size}))},
        constants{constant({6, 4, 3, 3}), constant({6}), constant({6}),         constant({6}),
                  constant({6}),          constant({6}), constant({3, 6, 1, 1})},
        y{graph.output(layers())} {}

  Tensor constant(const Dims& extents) { return graph.input("", {DType::f32, extents}); }

  Tensor layers() {
    const std::vector<Tensor>& c = constants;
    const Tensor sums = conv_fprop(graph, x, c[0], {.pad = {1, 1}}, c[1]);
    const Tensor normal = batch_norm(graph, sums, {c[2], c[3], c[4], c[5]}, {}).y;
    return conv_fprop(graph, activate(graph, normal, {Function::relu}), c[6], {});
  }

  Graph graph;
  Tensor x;
  std::vector<Tensor> constants;
  Tensor y;
};

class Folding : public ::testing::Test {
 protected:
  Tensor given_input(Graph& graph, const TensorDesc& desc, const Values& values) {
    const Tensor input = graph.input("", desc);
    memory[input.uid()] = given.emplace_back(cpu, desc, values).data();
    return input;
  }

  /// Inputs that nothing has written yet get values between 0.5 and 1.5.
  void run(const Graph& graph) {
    std::vector<Binding> bindings;
    for (const Tensor& input : graph.inputs()) {
      if (!memory.contains(input.uid())) {
        Values values(static_cast<std::size_t>(input.desc().elements()));
        for (double& value : values) value = std::uniform_real_distribution{0.5, 1.5}(random);
        const TestTensor& made = given.emplace_back(cpu, input.desc(), values);
        memory[input.uid()] = made.data();
      }
      bindings.emplace_back(input, memory[input.uid()]);
    }
    for (const Tensor& output : graph.outputs()) {
      memory[output.uid()] = written.emplace_back(cpu, output.desc().bytes()).data();
      bindings.emplace_back(output, memory[output.uid()]);
    }
    const Plan plan = graph.build(cpu);
    const Buffer workspace{cpu, plan.workspace_bytes()};
    plan.run(bindings, workspace);
  }

  Values values_of(const Tensor& tensor) {
    Values values;
    for (std::int64_t i = 0; i < tensor.desc().elements(); ++i)
      values.push_back(impl::load(tensor.desc().type, memory.at(tensor.uid()), i));
    return values;
  }

  Handle cpu;
  Random random{1};
  std::list<TestTensor> given;
  std::list<Buffer> written;
  std::map<std::int64_t, void*> memory;
};

TEST_F(Folding, TheTwoPartsGiveTheWholesResult) {
  const Network network{5};
  run(network.graph);
  const Values expected = values_of(network.y);
  for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda}) {
    const Folded folded = fold(network.graph, network.constants, device);
    EXPECT_EQ(folded.step.build(cpu).kernels().size(), 2);
    for (const Tensor& input : folded.step.inputs()) {
      const auto parameters = std::span{network.constants}.first(6);
      EXPECT_EQ(std::ranges::count(parameters, input.uid(), &Tensor::uid), 0);
    }
    run(folded.setup.value());
    run(folded.step);
    expect_close(values_of(network.y), expected, [&](std::size_t i) { return 1e-5 * expected[i]; });
  }
}

TEST_F(Folding, BatchNormLosesNothing) {
  struct Layer {
    DType type;
    Values x;
    double weight, scale, mean, variance;
  };
  // Scaled weights would swamp x - mean in the first three, then underflow and overflow.
  for (const auto& [type, x, weight, scale, mean, variance] :
       {Layer{DType::f16, {1499, 1501, 1502}, 1, 1.25, 1500, 1.125},
        Layer{DType::bf16, {199, 201, 202}, 1, 1.25, 200, 1.125},
        Layer{DType::f32, {999'999, 1'000'001, 1'000'002}, 1, 1.25, 1e6, 1.125},
        Layer{DType::f16, {30000, -20000, 50016}, 0x1p-9, 0x1p-9, 0, 1600},
        Layer{DType::f16, {0x1p-12, -0x1p-10, 0x1p-11}, 512, 4, 0, 0x1p-13}}) {
    for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda}) {
      // As many filters as fill any vector.
      constexpr std::int64_t filters = 16;
      Graph graph;
      const Tensor image = given_input(graph, TensorDesc::channels_last(type, {1, 1, 3}), x);
      std::vector constants{given_input(graph, {type, {filters, 1, 1}}, Values(filters, weight))};
      for (const double value : {scale, 0.0, mean, variance})
        constants.push_back(given_input(graph, {DType::f32, {filters}}, Values(filters, value)));
      const std::vector<Tensor>& c = constants;
      const Tensor y = graph.output(
          batch_norm(graph, conv_fprop(graph, image, c[0], {}), {c[1], c[2], c[3], c[4]}, {}).y);
      Values expected;
      for (std::int64_t i = 0; i < 3 * filters; ++i) {
        const auto at = static_cast<std::size_t>(y.desc().strides[1] == 1 ? i / filters : i % 3);
        expected.push_back((x[at] * weight - mean) / std::sqrt(variance + 1e-5) * scale);
      }
      const Folded folded = fold(graph, constants, device);
      run(folded.setup.value());
      run(folded.step);
      const double error = 2 * epsilon(type);
      expect_close(values_of(y), expected,
                   [&](std::size_t i) { return error * std::abs(expected[i]); });
    }
  }
}

TEST_F(Folding, TheSetupServesEveryImageSize) {
  const auto setup_for = [](std::int64_t size) {
    const Network network{size};
    return fold(network.graph, network.constants, DeviceKind::cpu).setup.value().json();
  };
  EXPECT_EQ(setup_for(5), setup_for(40));
}

TEST_F(Folding, WithoutConstantsThereIsNoSetup) {
  EXPECT_FALSE(fold(Network{5}.graph, {}, DeviceKind::cpu).setup);
}

TEST_F(Folding, AConstantMustBeAnInput) {
  const Network network{5};
  EXPECT_THAT([&] { fold(network.graph, {&network.y, 1}, DeviceKind::cpu); },
              fails_with(Status::bad_argument, "not an input"));
}

TEST_F(Folding, ItsStepCanGrow) {
  const Network network{5};
  Graph step = fold(network.graph, network.constants, DeviceKind::cpu).step;
  const std::string before = step.json();
  const Tensor doubled = add(step, network.y, network.y);
  EXPECT_NE(step.json(), before);

  Graph loaded = Graph::from_json(step.json());
  EXPECT_EQ(loaded.outputs().size(), 1);
  loaded.output(doubled);
  EXPECT_EQ(loaded.outputs().size(), 2);
}

}  // namespace
}  // namespace sailfin::testing
