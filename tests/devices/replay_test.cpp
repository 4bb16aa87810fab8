// The inputs that `sailfin replay` makes up.
#include <gmock/gmock.h>

#include "replay/inputs.hpp"
#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

TEST(ReplayInputs, ArePositiveWhereAFunctionNeedsThat) {
  using enum Function;
  for (const auto& [function, operands, is_positive] : {std::tuple{log, 1, true},
                                                        {sqrt, 1, true},
                                                        {rsqrt, 1, true},
                                                        {pow, 2, true},
                                                        {divide, 2, true},
                                                        {exp, 1, false},
                                                        {relu, 1, false},
                                                        {subtract, 2, false}}) {
    Graph graph;
    const Tensor x = sailfin::cast(graph, graph.input("x", {DType::f16, {100}}), DType::f32);
    graph.output(pointwise(graph, {function}, std::vector<TensorOrNumber>(operands, x)));
    const cli::Bytes values = cli::make_inputs(graph, cli::Outline{graph}, 0).begin()->second;
    double least = 1;
    for (std::size_t i = 0; i < 100; ++i)
      least = std::min(least, cli::element(DType::f16, values, i));
    EXPECT_EQ(least > 0, is_positive) << graph.json();
  }
}

TEST(ReplayInputs, ArePositiveWhereTheyBecomeAnInverseStd) {
  Graph graph;
  const Tensor given = graph.input("given", {DType::f32, {100}});
  const Tensor x = graph.input("x", {DType::f32, {100, 8}});
  const NormParameters saved{.inverse_std = reshape(graph, given, {DType::f32, {100, 1}})};
  graph.output(norm_backward(graph, x, x, saved, {.rms = true}).dx);
  const cli::Bytes values = cli::make_inputs(graph, cli::Outline{graph}, 0).at(given.uid());
  for (std::size_t i = 0; i < 100; ++i) EXPECT_GT(cli::element(DType::f32, values, i), 0);
}

}  // namespace
}  // namespace sailfin::testing
