// Checks of every pointwise function and every reduction against the reference.
#pragma once

#include "support/graph_cases.hpp"

namespace sailfin::testing {

/// Applies each function in the catalogue, and each gradient, to its inputs x, other and third.
Graph every_function(DType type, bool with_sines = true);

/// Element by element, on values of every size, and on zeros, bends, infinities and NaN.
void expect_accurate_functions(const Handle& handle, DType type);

/// Each reducer over inner, outer, all, no and empty axes, with NaN and infinity among the values.
std::vector<GraphCase> reductions(DType type);

/// One plan must see each run's own scalar.
void expect_scalars_at_run_time(const Handle& handle);

}  // namespace sailfin::testing
