// Seeded pooling problems, and the check of any engine against the reference.
#pragma once

#include <string>
#include <vector>

#include "support/test_tensor.hpp"

namespace sailfin::testing {

enum class Data : std::uint8_t {
  real,     ///< Spread over (-4, 4).
  ties,     ///< A few small integers and both zeros.
  special,  ///< Ties, with some NaN and infinities.
  extreme,  ///< Magnitudes from all over the type's range; for Lp.
};

struct PoolingCase {
  TensorDesc x;
  Pooling pooling;
  PoolingLayouts layouts{};
  Data data = Data::real;
  std::uint64_t seed = 0;
  /// Backward gets valid indices that no one x would give.
  bool mixes_indices = false;
};

std::string describe(const PoolingCase& problem);

/// Any valid problem: every mode, type, rank, layout and window rule. A few thousand elements.
PoolingCase random_pooling_case(Random& random);

/// The same, with the given window, types and layout; sizes and pads are random.
PoolingCase random_layer(Random& random, Pooling pooling, DType type, bool channels_last,
                         std::int64_t channels);

/// The windows of common networks, `sizes` times each, in both layouts and a spread of types.
std::vector<PoolingCase> common_layers(Random& random, int sizes);

/// Runs forward and backward, in poisoned buffers with guard bands.
void expect_matches_reference(const Handle& handle, const PoolingCase& problem,
                              const PlanOptions& options = {}, Passes passes = Passes::both);

/// y, then dx: for comparing runs bit by bit.
std::vector<double> pooling_results(const Handle& handle, const PoolingCase& problem,
                                    const PlanOptions& options = {});

}  // namespace sailfin::testing
