#include "support/convolution_suites.hpp"

#include "support/gpu_convolution_suites.hpp"

namespace sailfin::testing {

/// In each direction, among the problems that a GPU's family takes.
Source forcing(const std::string& family, const Knobs& knobs, bool tf32) {
  using enum ConvDirection;
  return [=](Random& random, const Run& run, const Handle& planner) {
    const PlanOptions options{.kernel = family, .allow_tf32 = tf32};
    Cases cases;
    for (const ConvDirection direction : {fprop, dgrad, wgrad}) {
      // Hopper leaves that to conv_mma.
      if (tf32 && family.starts_with("conv_hopper") && direction == wgrad) continue;
      if (family == "conv_im2col" && direction == dgrad) continue;
      if (family == "conv_col2im" && direction == wgrad) continue;
      int taken = 0;
      for (int tries = 0; taken < run.count && tries < 100 * run.count; ++tries) {
        const ConvolutionCase problem = random_convolution_case(random, direction, knobs);
        try {
          if (plan_convolution(planner, problem, options).kernels().empty()) continue;
        } catch (const Error& error) {
          if (error.status() != Status::not_supported) throw;
          continue;
        }
        cases.push_back(case_of(problem, options));
        ++taken;
      }
      EXPECT_EQ(taken, run.count) << family << " refuses nearly everything";
    }
    return cases;
  };
}

Suites convolution_suites() {
  Suites all;
  for (const auto suites :
       {convolution_on_the_cpu, depthwise_on_gpus, skinny_on_gpus, dense_on_gpus, tiles_on_gpus,
        narrow_groups_on_gpus, convolution_on_hopper}) {
    for (Suite suite : suites()) {
      if (suite.name.find("Convolution") == std::string::npos) suite.name = "Conv" + suite.name;
      all.push_back(std::move(suite));
    }
  }
  return all;
}

}  // namespace sailfin::testing
