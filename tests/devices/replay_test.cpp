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

}  // namespace
}  // namespace sailfin::testing
