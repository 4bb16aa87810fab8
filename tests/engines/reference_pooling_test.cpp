#include <gtest/gtest.h>

#include "support/pooling_cases.hpp"

namespace sailfin::testing {
namespace {

TEST(ReferencePooling, ResultsDoNotDependOnLayout) {
  Random random{1};
  for (int i = 0; i < 200 && !HasFailure(); ++i) {
    const PoolingCase problem = random_pooling_case(random);
    SCOPED_TRACE(describe(problem));
    PoolingCase packed = problem;
    packed.x = TensorDesc::channels_first(problem.x.type, problem.x.extents);
    packed.layouts = {};
    const PlanOptions options{.engine = Engine::reference};
    expect_identical(pooling_results(Handle{}, problem, options),
                     pooling_results(Handle{}, packed, options));
  }
}

}  // namespace
}  // namespace sailfin::testing
