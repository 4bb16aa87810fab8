// Seeded problems of fractional pooling and unpooling, and the check of any engine against the
// reference. All data are small integers or special values, so results must be identical.
#pragma once

#include <vector>

#include "support/test_tensor.hpp"

namespace sailfin::testing {

struct FractionalCase {
  TensorDesc x;
  TensorDesc samples;
  FractionalPooling pooling;
  PoolingLayouts layouts{};
};

enum class Indices : std::uint8_t {
  local,      ///< Near their element's own place, as pooling leaves them; some are equal.
  scattered,  ///< Anywhere in range.
  bad,        ///< Some are out of range, and are skipped.
};

struct UnpoolingCase {
  TensorDesc x;
  Unpooling unpooling;  ///< Gives the output's extents.
  Indices indices = Indices::local;
  UnpoolingLayouts layouts{};
};

/// Every type, rank, layout and index kind. A few thousand elements.
FractionalCase random_fractional_case(Random& random);
UnpoolingCase random_unpooling_case(Random& random);

/// Problems large enough to be cut into tiles, in both layouts.
std::vector<FractionalCase> fractional_layers();
std::vector<UnpoolingCase> unpooling_layers();

/// Only plans; for gathering kernels.
FractionalPoolingPlan plan_for(const Handle& handle, const FractionalCase& problem);
UnpoolingPlan plan_for(const Handle& handle, const UnpoolingCase& problem);

/// Runs forward and backward, in poisoned buffers with guard bands.
void expect_matches_reference(const Handle& handle, const FractionalCase& problem);
void expect_matches_reference(const Handle& handle, const UnpoolingCase& problem);

}  // namespace sailfin::testing
