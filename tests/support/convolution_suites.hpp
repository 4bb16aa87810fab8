// What the CPU's and the GPUs' suites of convolutions share.
#pragma once

#include "support/convolution_cases.hpp"
#include "support/registry.hpp"

namespace sailfin::testing {

/// With NaN and infinity planted too.
inline Case case_of(const ConvolutionCase& problem, const PlanOptions& options = {}) {
  ConvolutionCase real = problem;
  real.exact = false;
  return {[=](const Handle& on) {
            expect_matches_reference(on, problem, options);
            expect_non_finite_stays_local(on, problem, options);
          },
          [=](const Handle& on) { return convolution_plans(on, problem, options); },
          [=](const Handle& on) { return convolution_results(on, real, options); }};
}

Suites convolution_on_the_cpu();

}  // namespace sailfin::testing
