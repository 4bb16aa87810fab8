// Seeded dropout problems, and the checks that every engine must pass.
#pragma once

#include <vector>

#include "support/test_tensor.hpp"

namespace sailfin::testing {

struct DropoutCase {
  TensorDesc x;
  Dropout dropout{};
  DropoutPlan::Options options{};
  bool in_place = false;
  Seed seed{};
};

/// Any valid problem: up to 8 axes, every type, layout, source and saved form.
DropoutCase random_dropout_case(Random& random);

/// Shapes like those of networks, which take the fast kernels, in several tasks or blocks.
std::vector<DropoutCase> dropout_layers();

/// Runs forward and backward in poisoned buffers. Every bit must equal the reference's.
void expect_matches_reference(const Handle& handle, const DropoutCase& problem);

/// A state advances with each forward, and a saved one continues the sequence.
void expect_state_continues(const Handle& handle);

}  // namespace sailfin::testing
