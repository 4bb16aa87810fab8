#include <gtest/gtest.h>

#include "support/pooling_cases.hpp"

namespace sailfin::testing {
namespace {

TEST(CpuPooling, MatchesTheReferenceOnRandomProblems) {
  Random random{1};
  for (int i = 0; i < 1000 && !HasFailure(); ++i) {
    expect_matches_reference(Handle{}, random_pooling_case(random));
  }
}

}  // namespace
}  // namespace sailfin::testing
