#include <gtest/gtest.h>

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

/// A transformer's: a product, a factor for each column, GELU and a residual, across two views.
GraphCase dense_layer(DType type) {
  GraphCase c = product_alone({type, {30, 16}}, {type, {16, 24}}, true);
  const auto then = [&](const GraphCase::Ids& inputs, const auto& operation) {
    return c.apply(inputs, [=](Graph& g, const GraphCase::Tensors& t) {
      return GraphCase::Tensors{operation(g, t)};
    });
  };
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

}  // namespace

Suites matmul_suites() {
  using namespace on;
  return {{"MatmulF32", products_of(DType::f32), {{cpu}, {turing_32}, {gpu}, {fuzzer}}},
          {"MatmulF16", products_of(DType::f16), {{cpu}, {gpu}}},
          {"MatmulF64", products_of(DType::f64), {{cpu}}}};
}

}  // namespace sailfin::testing
