#pragma once

#include "engines/engine.hpp"
#include "ops/convolution.hpp"

namespace sailfin::impl::reference {

struct Sum {
  double value = 0;
  double magnitude = 0;  ///< Of the terms' absolute values: what rounding errors scale with.
  int64_t terms = 0;

  void add(double term);
};

// One element of the result, and one of the bias gradient, before anything is accumulated.
Sum convolution_element(const Convolution& convolution, std::span<void* const> ports,
                        const Dims& at);
Sum bias_gradient_element(const Convolution& convolution, std::span<void* const> ports,
                          int64_t filter);

void convolve(const Convolution& convolution, const RunArguments& run);

}  // namespace sailfin::impl::reference
