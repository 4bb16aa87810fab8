// How a layer is cut into tasks, by a model of their times. It also ranks these kernels.
#pragma once

#include "engines/cpu/matrix/layer.hpp"

namespace sailfin::impl::cpu::matrix {

/// The most that a task has at once.
struct Cut {
  Four box;
  int64_t blocks;       ///< Of the result's channels.
  int64_t chunks;       ///< Of the source's.
  int64_t splits;       ///< Of wgrad's sums, each over its own boxes.
  double microseconds;  ///< On one thread, however many there are.
};

/// For fprop or dgrad. No cut changes the order of a sum.
Cut pixel_cut(const Layer& layer, const Instructions& instructions, int threads);
/// Its boxes and splits decide the order of the sums, so they do not depend on the threads.
Cut weight_cut(const Layer& layer, const Instructions& instructions, int threads);

/// No cut takes less.
double least_microseconds(const Convolution& conv, const Instructions& instructions);

}  // namespace sailfin::impl::cpu::matrix
