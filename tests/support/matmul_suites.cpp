#include <gmock/gmock.h>

#include <cmath>

#include "support/graph_cases.hpp"

namespace sailfin::testing {
namespace {

GraphCase product_alone(const TensorDesc& a, const TensorDesc& b, bool has_bias) {
  GraphCase c;
  GraphCase::Ids operands{c.input(a), c.input(b)};
  if (has_bias) operands.push_back(c.input({a.type, {b.extents.back()}}));
  c.apply(operands, [=](Graph& g, const GraphCase::Tensors& t) {
    return GraphCase::Tensors{matmul(g, t[0], t[1], has_bias ? std::optional{t[2]} : std::nullopt)};
  });
  return c;
}

/// Adds steps of one result to a case.
struct Then {
  std::size_t operator()(const GraphCase::Ids& inputs, const auto& operation) const {
    return c.apply(inputs, [=](Graph& g, const GraphCase::Tensors& t) {
      return GraphCase::Tensors{operation(g, t)};
    });
  }

  GraphCase& c;
};

/// A transformer's: a product, a factor for each column, GELU and a residual, across two views.
GraphCase dense_layer(DType type) {
  GraphCase c = product_alone({type, {30, 16}}, {type, {16, 24}}, true);
  const Then then{c};
  const TensorDesc pixels{type, {2, 3, 5, 24}};
  std::size_t y = then({3}, [=](Graph& g, auto& t) { return reshape(g, t[0], pixels); });
  y = then({y, c.input({type, {24}})}, [](Graph& g, auto& t) { return multiply(g, t[0], t[1]); });
  y = then({y}, [](Graph& g, auto& t) { return activate(g, t[0], {Function::gelu}); });
  y = then({y}, [](Graph& g, auto& t) { return permute(g, t[0], {0, 3, 1, 2}); });
  y = then({c.input(TensorDesc::channels_last(type, {2, 24, 3, 5})), y},
           [](Graph& g, auto& t) { return add(g, t[0], t[1]); });
  then({y}, [](Graph& g, auto& t) { return pool(g, t[0], {.window = {2, 2}}).y; });
  return c;
}

/// Each way to broadcast, and nothing to sum.
Graphs products(DType type) {
  Graphs graphs{dense_layer(type)};
  const std::vector<std::pair<TensorDesc, TensorDesc>> operands{
      {{type, {2, 3, 7, 16}}, {type, {2, 3, 16, 7}}},
      {{type, {2, 1, 3, 5, 9}}, {type, {4, 3, 9, 2}, {54, 18, 1, 9}}},
      {{type, {5, 9}, {1, 5}}, {type, {3, 9, 4}}},
      {{type, {2, 3, 0}}, {type, {0, 4}}},
      {{type, {3, 5}}, {type, {0, 5, 2}}}};
  for (const auto& [a, b] : operands) graphs.push_back(product_alone(a, b, graphs.size() % 2 == 0));
  return graphs;
}

Source products_of(DType type) {
  return [=](Random&, const Run& run, const Handle& planner) {
    EXPECT_EQ(dense_layer(type).kernels(planner).size(), 2U);
    Cases cases = cases_of(products(type), run);
    // Other engines' plans show a product as the convolution that it runs as.
    const GraphCase plain = product_alone({type, {3, 2, 8}}, {type, {8, 8}}, false);
    cases.push_back({[=](const Handle& on) { plain.check(on); },
                     [=](const Handle& on) {
                       plain.plan(on);
                       return std::vector{plain.graph().build(Handle{}, {Engine::reference})};
                     }});
    return cases;
  };
}

/// As PyTorch exports it: heads are views of one tensor, and Q and K are each scaled. Unscaled,
/// their product would overflow f16.
GraphCase attention(DType type, std::int64_t tokens) {
  GraphCase c;
  const Then then{c};
  const std::size_t all = c.input({type, {2, tokens, 9, 16}}, -200, 200);
  const auto heads = [&](std::int64_t first, const Dims& axes) {
    const std::size_t part = then({all}, [=](Graph& g, auto& t) {
      return slice(g, t[0], {.axis = 2, .start = first, .count = 3});
    });
    return then({part}, [=](Graph& g, auto& t) { return permute(g, t[0], axes); });
  };
  const auto product = [](Graph& g, auto& t) { return matmul(g, t[0], t[1]); };
  const std::size_t q =
      then({heads(0, {0, 2, 1, 3})}, [](Graph& g, auto& t) { return multiply(g, t[0], 0.003); });
  const std::size_t k = then({c.given({type, {1}}, {0.005}), heads(3, {0, 2, 3, 1})},
                             [](Graph& g, auto& t) { return multiply(g, t[0], t[1]); });
  std::size_t y = then({then({q, k}, product), c.input({type, {3, tokens, tokens}})},
                       [](Graph& g, auto& t) { return add(g, t[0], t[1]); });
  y = then({y}, [](Graph& g, auto& t) { return softmax(g, t[0]); });
  y = then({y, heads(6, {0, 2, 1, 3})}, product);
  y = then({y}, [](Graph& g, auto& t) { return permute(g, t[0], {0, 2, 1, 3}); });
  y = then({y}, [=](Graph& g, auto& t) { return reshape(g, t[0], {type, {2, tokens, 48}}); });
  then({y}, [](Graph& g, auto& t) { return softmax(g, multiply(g, t[0], 0.01)); });
  return c;
}

Cases attentions(Random&, const Run& run, const Handle& planner) {
  using ::testing::StartsWith;
  EXPECT_THAT(attention(DType::f16, 197).kernels(planner),
              ::testing::ElementsAre(StartsWith("matmul_mma"), "chain<rows>",
                                     StartsWith("matmul_mma"), "chain<rows>"));
  Graphs graphs{attention(DType::f16, 19)};
  if (run.place.way != Way::emulated) graphs.push_back(attention(DType::f16, 197));
  return cases_of(graphs, run);
}

/// A reversed, misaligned view with an infinite scale, four axes of batch, and two results.
GraphCase odd_operands() {
  GraphCase c;
  const Then then{c};
  std::size_t a = c.input({DType::f16, {2, 1, 2, 1, 5, 16}}, 1, 2);
  a = then({a}, [](Graph& g, auto& t) { return slice(g, t[0], {5, 3, 8}); });
  a = then({a}, [](Graph& g, auto& t) { return slice(g, t[0], {4, 4, 5, -1}); });
  a = then({a, c.given({DType::f16, {1}}, {HUGE_VAL})},
           [](Graph& g, auto& t) { return multiply(g, t[0], t[1]); });
  const std::size_t y = then({a, c.input({DType::f16, {2, 1, 3, 8, 4}}, 1, 2)},
                             [](Graph& g, auto& t) { return matmul(g, t[0], t[1]); });
  c.keep(y);
  then({c.input({DType::f32, {3, 1, 4}}), y},
       [](Graph& g, auto& t) { return divide(g, t[0], t[1]); });
  return c;
}

Cases choices(Random&, const Run& run, const Handle& planner) {
  const auto kernels = [&](DType type, const Dims& extents) {
    Graph graph;
    const Tensor x = graph.input("x", {type, extents});
    graph.output(matmul(graph, x, x));
    std::string names;
    for (const KernelInfo& each : graph.build(planner, {.dry_run = true}).kernels())
      names += each.name;
    return names;
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(kernels(DType::f16, {4, 49, 49}), HasSubstr("matmul_mma"));
  EXPECT_THAT(kernels(DType::f16, {1, 4096, 4096}), HasSubstr("conv_"));
  EXPECT_THAT(kernels(DType::f16, {2, 2, 2, 2, 2, 49, 49}), HasSubstr("conv_"));
  EXPECT_THAT(kernels(DType::f32, {4, 49, 49}), HasSubstr("conv_"));
  // Folding leaves the choice to a plan, unless b is a constant.
  const Graph graph =
      product_alone({DType::f16, {2, 5, 8}}, {DType::f16, {2, 8, 5}}, false).graph();
  const auto folded = [&](std::size_t constant) {
    return fold(graph, std::vector{graph.inputs().at(constant)}, DeviceKind::cuda).step.json();
  };
  EXPECT_THAT(folded(0), HasSubstr("matmul"));
  EXPECT_THAT(folded(1), HasSubstr("convolution_fprop"));
  EXPECT_THAT(odd_operands().kernels(planner), ::testing::ElementsAre(HasSubstr("matmul_mma")));
  return cases_of({odd_operands()}, run);
}

/// A batch of matrices in either order, whose lines may be padded, or not even contiguous.
TensorDesc matrices(Random& random, DType type, Dims extents, bool is_transposed) {
  const auto one_of = [&](auto... each) { return std::array{each...}[random() % sizeof...(each)]; };
  const std::size_t inner = extents.size() - (is_transposed ? 2 : 1);
  const std::size_t outer = extents.size() - (is_transposed ? 1 : 2);
  Dims strides = extents;
  strides[inner] = one_of(1, 1, 1, 1, 2);
  strides[outer] = extents[inner] * strides[inner] + one_of(0, 0, 0, 8, 3);
  std::int64_t span = extents[outer] * strides[outer];
  for (std::size_t axis = extents.size() - 2; axis-- > 0; span *= extents[axis])
    strides[axis] = span;
  return {type, extents, strides};
}

/// Each order of both operands in turn. Small integers make every sum exact, even in TF32.
Source batches(DType type, const std::string& tile) {
  return [=](Random& random, const Run& run, const Handle&) {
    Graphs graphs;
    for (int i = 0; i < run.count; ++i) {
      const auto extent = [&](std::int64_t most) {
        const auto drawn = static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(most));
        return random() % 3 == 0 ? drawn + 1 : drawn / 8 * 8 + 8;
      };
      const std::int64_t rows = extent(140);
      const std::int64_t columns = extent(70);
      const std::int64_t depth = extent(tile.starts_with("32") ? 300 : 140);
      GraphCase& c = graphs.emplace_back();
      const auto input = [&](const TensorDesc& desc) {
        std::vector<double> values(static_cast<std::size_t>(desc.elements()));
        std::ranges::generate(values, [&] { return static_cast<double>(random() % 5) - 2; });
        return c.given(desc, std::move(values));
      };
      const std::size_t a = input(matrices(random, type, {2, 1, rows, depth}, i % 2 == 1));
      const std::size_t b = input(matrices(random, type, {2, depth, columns}, i % 4 < 2));
      const TensorDesc y = matrices(random, type, {2, 2, rows, columns}, i % 3 == 2);
      const Then then{c};
      const std::size_t half = then({b}, [](Graph& g, auto& t) { return multiply(g, t[0], 0.5); });
      const std::size_t sums = then({a, i % 3 == 1 ? half : b, input({type, {columns}})},
                                    [](Graph& g, auto& t) { return matmul(g, t[0], t[1], t[2]); });
      then({sums, input({type, {2, rows, 1}})},
           [=](Graph& g, auto& t) { return add(g, t[0], t[1], y); });
    }
    return cases_of(graphs, run, {.kernel = "matmul_mma<" + tile, .allow_tf32 = true});
  };
}

}  // namespace

Suites matmul_suites() {
  using namespace on;
  Suites suites{{"Attention", attentions, {{full_32}, {tensor_cores}, {sm_90a}}},
                {"BatchedOrNot", choices, {{full_32}, {tensor_cores}}},
                {"MatmulF32", products_of(DType::f32), {{cpu}, {turing_32}, {gpu}, {fuzzer}}},
                {"MatmulF16", products_of(DType::f16), {{cpu}, {gpu}}},
                {"MatmulF64", products_of(DType::f64), {{cpu}}}};
  const auto add = [&](DType type, const std::string& tile, const std::string& depth,
                       int emulated) {
    std::vector<Run> runs{{tensor_cores, 6}};
    if (emulated > 0) runs.push_back({full_32, emulated});
    suites.push_back(
        {"Batched" + tile + depth + std::string{name(type)}, batches(type, tile + depth), runs});
  };
  add(DType::f16, "32x32", "x64", 0);
  add(DType::f16, "32x32", "x256", 3);
  add(DType::bf16, "64x64", "", 0);
  add(DType::f16, "128x64", "", 1);
  add(DType::f32, "32x32", "x128", 0);
  add(DType::f32, "64x64", "", 2);
  return suites;
}

}  // namespace sailfin::testing
