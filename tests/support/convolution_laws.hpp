// Checks of convolution that need no reference engine.
#pragma once

#include "support/convolution_cases.hpp"

namespace sailfin::testing {

/// <dy, fprop(x, w)> = <dgrad, x> = <wgrad, w>, exactly. The problem is an fprop whose type holds
/// its sums of ones.
void expect_adjoint(const Handle& handle, const ConvolutionCase& problem,
                    const PlanOptions& options = {});

/// The convolutions of tests/data/onnx_edges.json.
void expect_onnx_edges_pass(const Handle& handle, const PlanOptions& options = {});

}  // namespace sailfin::testing
